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
          files: ["**/internal/{money,ledger,payment,saga,match}/*.go", "!$test"]
          deny:
            - { pkg: os, desc: the rules do no I/O }
            - { pkg: net$, desc: the rules do no I/O }
            - { pkg: net/http, desc: the rules do no I/O }
            - { pkg: log, desc: the rules do no I/O }
            - { pkg: database/sql$, desc: the rules do no I/O }
            - { pkg: github.com/jackc, desc: the rules do no I/O }
            - { pkg: github.com/redis, desc: the rules do no I/O }
            - { pkg: github.com/semel/semel/idempotency, desc: the rules never see a key }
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
        only-tests-import-test-helpers:
          files: ["$all", "!$test", "!**/internal/test*/**", "!**/bench/**"]
          deny:
            - { pkg: github.com/semel/semel/internal/test, desc: it is for tests }
        # Each layer may be imported only by itself and those above. So a package that is not named is at the bottom.
        drill:
          files:
            - "$all"
            - "!$test"
            - "!**/{cmd,bench,examples,internal/test*}/**"
            - "!**/internal/drill/**"
          deny:
            - { pkg: github.com/semel/semel/internal/drill, desc: it is in a higher layer }
        wiring:
          files:
            - "$all"
            - "!$test"
            - "!**/{cmd,bench,examples,internal/test*}/**"
            - "!**/internal/{drill,app}/**"
          deny:
            - { pkg: github.com/semel/semel/internal/app, desc: it is in a higher layer }
        http:
          files:
            - "$all"
            - "!$test"
            - "!**/{cmd,bench,examples,internal/test*}/**"
            - "!**/internal/{drill,app,api,console,insight,proxy}/**"
          deny:
            - { pkg: github.com/semel/semel/internal/api, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/console, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/insight, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/proxy, desc: it is in a higher layer }
        services:
          files:
            - "$all"
            - "!$test"
            - "!**/{cmd,bench,examples,internal/test*}/**"
            - "!**/internal/{drill,app,api,console,insight,proxy,orchestrator,reconcile,books,feed,webhook,relay,verify,operators,doctor}/**"
          deny:
            - { pkg: github.com/semel/semel/internal/orchestrator, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/reconcile, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/books, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/feed, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/webhook, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/relay, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/verify, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/operators, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/doctor, desc: it is in a higher layer }
        engine:
          files:
            - "$all"
            - "!$test"
            - "!**/{cmd,bench,examples,internal/test*}/**"
            - "!**/internal/{drill,app,api,console,insight,proxy,orchestrator,reconcile,books,feed,webhook,relay,verify,operators,doctor,engine}/**"
          deny:
            - { pkg: github.com/semel/semel/internal/engine, desc: it is in a higher layer }
        storage-and-processors:
          files:
            - "$all"
            - "!$test"
            - "!**/{cmd,bench,examples,internal/test*}/**"
            - "!**/internal/{drill,app,api,console,insight,proxy,orchestrator,reconcile,books,feed,webhook,relay,verify,operators,doctor,engine,outbox,store,processor,sandbox,egress,localdb}/**"
          deny:
            - { pkg: github.com/semel/semel/internal/outbox, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/store, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/processor, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/sandbox, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/egress, desc: it is in a higher layer }
            - { pkg: github.com/semel/semel/internal/localdb, desc: it is in a higher layer }
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path-except: internal/(money|ledger|payment|saga|match)/
      - linters: [forbidigo]
        path: _test\.go

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
