version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
  settings:
    # What each part of the store may import. docs/architecture.md says why.
    depguard:
      rules:
        record:
          list-mode: strict
          files: ["**/store/record/*.go", "!$test"]
          allow:
            - $gostd
        protocol:
          list-mode: strict
          files: ["**/store/protocol/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/go-json-experiment/json
        state:
          list-mode: strict
          files: ["**/store/internal/state/*.go", "!$test"]
          allow: [bytes, cmp, crypto/sha256, crypto/subtle, encoding/hex, errors, fmt, maps, slices, strings, time, unicode, github.com/idem/idem/store/record]
        codec:
          list-mode: strict
          files: ["**/store/internal/codec/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - google.golang.org/protobuf/encoding/protowire
        plumbing:
          list-mode: strict
          files: ["**/store/internal/batch/*.go", "**/store/internal/retry/*.go", "**/store/internal/observe/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - github.com/cenkalti/backoff
            - github.com/prometheus/client_golang
            - go.opentelemetry.io/otel
        hot:
          list-mode: strict
          files: ["**/store/internal/hot/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - github.com/idem/idem/store/internal/codec
            - github.com/idem/idem/store/internal/batch
            - github.com/idem/idem/store/internal/txn
            - github.com/idem/idem/lease
            - go.etcd.io/etcd
        cold:
          list-mode: strict
          files: ["**/store/internal/cold/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - github.com/idem/idem/store/internal/codec
            - github.com/idem/idem/store/internal/batch
            - github.com/idem/idem/store/internal/retry
        tiers:
          list-mode: strict
          files: ["**/store/internal/tiers/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - github.com/idem/idem/store/internal/codec
            - github.com/idem/idem/store/internal/hot
            - github.com/idem/idem/store/internal/cold
            - github.com/idem/idem/store/internal/retry
            - golang.org/x
        attempt:
          list-mode: strict
          files: ["**/store/internal/attempt/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - github.com/idem/idem/store/internal/retry
            - golang.org/x
        recovery:
          list-mode: strict
          files: ["**/store/internal/recovery/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/idem/idem/store/record
            - github.com/idem/idem/store/internal/state
            - github.com/idem/idem/store/internal/tiers
            - github.com/idem/idem/store/internal/retry
            - golang.org/x
    forbidigo:
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker|Tick)$
          msg: package state reads no clock, so take the time as an argument
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: store/internal/state/
    presets:
      - std-error-handling
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable:
    - gofmt
