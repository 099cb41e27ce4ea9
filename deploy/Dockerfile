# From the repository's root: docker build -f deploy/Dockerfile -t semel .
FROM --platform=$BUILDPLATFORM golang:1.26-trixie AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.releaseVersion=$VERSION" -o /semel ./cmd/semel

FROM debian:trixie-slim
# PostgreSQL is for the built-in database, and its major version must stay that of existing volumes.
RUN mkdir /etc/postgresql-common \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates curl postgresql-17 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/semel --shell /usr/sbin/nologin semel \
    && install -d -o semel -g semel -m 700 /var/lib/semel
COPY --from=build /semel /usr/local/bin/semel
USER 10001:10001
ENV SEMEL_DATA_DIR=/var/lib/semel SEMEL_LISTEN=0.0.0.0:8080
VOLUME /var/lib/semel
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=60s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/readyz"]
ENTRYPOINT ["semel"]
CMD ["serve"]
