ARG GO_IMAGE=golang:1.26-bookworm

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY lease lease
COPY server server
COPY store store
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=${VERSION}" -o /out/usr/bin/idem ./cmd/idem \
 && go clean -cache \
 && mkdir -p /out/etc/ssl/certs /data \
 && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

FROM scratch
COPY --from=build /out /
# There is no VOLUME: an anonymous one would hide a forgotten mount, which `idem serve`
# refuses. Run `idem init` once on a new volume, which takes its owner from these.
COPY --from=build --chown=65532:65532 /data /var/lib/idem
COPY --from=build --chown=65532:65532 /data /tmp
USER 65532:65532
WORKDIR /var/lib/idem
ENTRYPOINT ["/usr/bin/idem"]
