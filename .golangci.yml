version: "2"

run:
  build-tags: [integration]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - unconvert
  settings:
    errcheck:
      exclude-functions:
        - (github.com/jackc/pgx/v5.Tx).Rollback
        - (*github.com/semel/semel/internal/localdb.Server).Stop
    errorlint:
      errorf: false # Hiding a cause from errors.Is can be deliberate.
      comparison: true
    staticcheck:
      checks: [all, -QF*, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022]
    nolintlint:
      require-specific: true
      allow-unused: true
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: the rules are given the time
    # Imports run one way; docs/architecture.md has the picture.
    depguard:
      rules:
        rules-are-pure:
          files:
            - "**/internal/money/*.go"
            - "**/internal/ledger/*.go"
            - "**/internal/payment/*.go"
            - "**/internal/saga/*.go"
            - "!$test"
          deny:
            - { pkg: os, desc: the rules do no I/O }
            - { pkg: net$, desc: the rules do no I/O }
            - { pkg: net/http, desc: the rules do no I/O }
            - { pkg: log, desc: the rules do no I/O }
            - { pkg: database/sql$, desc: the rules do no I/O }
            - { pkg: github.com/jackc, desc: the rules do no I/O }
            - { pkg: github.com/redis, desc: the rules do no I/O }
            - { pkg: github.com/semel/semel/idempotency, desc: the rules never see a key }
            - { pkg: github.com/semel/semel/internal/processor, desc: the engine makes the calls }
            - { pkg: github.com/semel/semel/internal/store, desc: the store depends on the rules }
            - { pkg: github.com/semel/semel/internal/engine, desc: the engine depends on the rules }
            - { pkg: github.com/semel/semel/internal/api, desc: the API depends on the rules }
        the-store-and-processors-are-below-the-engine:
          files:
            - "**/internal/store/**"
            - "**/internal/outbox/**"
            - "**/internal/processor/**"
            - "**/internal/statement/**"
            - "**/internal/egress/**"
            - "**/internal/money/**"
            - "**/internal/ledger/**"
            - "**/internal/payment/**"
            - "**/internal/saga/**"
            - "**/internal/match/**"
            - "!$test"
          deny:
            - { pkg: github.com/semel/semel/internal/engine, desc: the engine depends on this package }
        the-engine-is-below-the-services:
          files:
            - "**/internal/store/**"
            - "**/internal/outbox/**"
            - "**/internal/processor/**"
            - "**/internal/statement/**"
            - "**/internal/egress/**"
            - "**/internal/money/**"
            - "**/internal/ledger/**"
            - "**/internal/payment/**"
            - "**/internal/saga/**"
            - "**/internal/match/**"
            - "**/internal/engine/**"
            - "!$test"
          deny:
            - { pkg: github.com/semel/semel/internal/orchestrator, desc: the services depend on this package }
            - { pkg: github.com/semel/semel/internal/reconcile, desc: the services depend on this package }
            - { pkg: github.com/semel/semel/internal/books, desc: the services depend on this package }
            - { pkg: github.com/semel/semel/internal/webhook, desc: the services depend on this package }
            - { pkg: github.com/semel/semel/internal/feed, desc: the services depend on this package }
            - { pkg: github.com/semel/semel/internal/relay, desc: the services depend on this package }
            - { pkg: github.com/semel/semel/internal/verify, desc: the services depend on this package }
        the-services-are-below-http:
          files:
            - "**/internal/store/**"
            - "**/internal/outbox/**"
            - "**/internal/processor/**"
            - "**/internal/statement/**"
            - "**/internal/egress/**"
            - "**/internal/money/**"
            - "**/internal/ledger/**"
            - "**/internal/payment/**"
            - "**/internal/saga/**"
            - "**/internal/match/**"
            - "**/internal/engine/**"
            - "**/internal/orchestrator/**"
            - "**/internal/reconcile/**"
            - "**/internal/books/**"
            - "**/internal/webhook/**"
            - "**/internal/feed/**"
            - "**/internal/relay/**"
            - "**/internal/verify/**"
            - "!$test"
          deny:
            - { pkg: github.com/semel/semel/internal/api, desc: HTTP and wiring depend on this package }
            - { pkg: github.com/semel/semel/internal/console, desc: HTTP and wiring depend on this package }
            - { pkg: github.com/semel/semel/internal/insight, desc: HTTP and wiring depend on this package }
            - { pkg: github.com/semel/semel/internal/app, desc: HTTP and wiring depend on this package }
        http-is-below-the-wiring:
          files:
            - "**/internal/api/**"
            - "**/internal/console/**"
            - "**/internal/insight/**"
            - "!$test"
          deny:
            - { pkg: github.com/semel/semel/internal/app, desc: the wiring depends on this package }
        middleware-needs-no-driver:
          files: ["**/idempotency/*.go", "!**/bench/**", "!$test"]
          deny:
            - { pkg: database/sql, desc: drivers belong to the store packages }
            - { pkg: github.com/jackc, desc: drivers belong to the store packages }
            - { pkg: github.com/redis, desc: drivers belong to the store packages }
            - { pkg: github.com/aws, desc: drivers belong to the store packages }
            - { pkg: github.com/semel/semel/idempotency/, desc: the stores depend on the middleware }
        nothing-imports-commands:
          deny:
            - { pkg: github.com/semel/semel/cmd, desc: commands hold flags and wiring only }
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path-except: internal/(money|ledger|payment|saga)/
      - linters: [forbidigo]
        path: _test\.go

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
