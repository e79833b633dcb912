version: "2"

run:
  build-tags: [agents, browser, controllermanager, kubelet]
  allow-serial-runners: true # wait for a run in another terminal, rather than fail

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - gomoddirectives
    - intrange
    - loggercheck
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - pkg: k8s.io/kubernetes
              desc: it needs replace directives, which break go install
            - pkg: go.etcd.io
              desc: kubefan talks to kube-apiserver only
        # Imports point one way. Each rule below allows a layer what is under it, and denies it
        # the rest of internal/. docs/architecture.md draws the layers.
        kube:
          list-mode: lax
          files: ["**/internal/kube/**/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
          deny: &internal
            - pkg: github.com/kubefan/kubefan/internal/
              desc: imports point one way, as docs/architecture.md shows
        wire:
          list-mode: lax
          files: ["**/internal/serve/wire/*.go", "**/internal/serve/apidocs/*.go", "**/internal/serve/budget/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
          deny: *internal
        storage:
          list-mode: lax
          files: ["**/internal/serve/upstream/*.go", "**/internal/serve/mirror/*.go", "**/internal/serve/nodegraph/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/wire
          deny: *internal
        feed:
          list-mode: lax
          files: ["**/internal/serve/feed/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/upstream
            - github.com/kubefan/kubefan/internal/serve/mirror
            - github.com/kubefan/kubefan/internal/serve/wire
          deny: *internal
        access:
          list-mode: lax
          files: ["**/internal/serve/access/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/feed
            - github.com/kubefan/kubefan/internal/serve/upstream
          deny: *internal
        view:
          list-mode: lax
          files: ["**/internal/serve/view/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/access
            - github.com/kubefan/kubefan/internal/serve/feed
            - github.com/kubefan/kubefan/internal/serve/upstream
            - github.com/kubefan/kubefan/internal/serve/mirror
            - github.com/kubefan/kubefan/internal/serve/nodegraph
            - github.com/kubefan/kubefan/internal/serve/wire
          deny: *internal
        reads:
          list-mode: lax
          files: ["**/internal/serve/reads/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/access
            - github.com/kubefan/kubefan/internal/serve/view
            - github.com/kubefan/kubefan/internal/serve/feed
            - github.com/kubefan/kubefan/internal/serve/upstream
            - github.com/kubefan/kubefan/internal/serve/mirror
            - github.com/kubefan/kubefan/internal/serve/wire
            - github.com/kubefan/kubefan/internal/serve/budget
          deny: *internal
        routes:
          list-mode: lax
          files: ["**/internal/serve/routes/*.go", "**/internal/serve/routes/bulk/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/bulk/frames
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/routes
            - github.com/kubefan/kubefan/internal/serve/apidocs
            - github.com/kubefan/kubefan/internal/serve/reads
            - github.com/kubefan/kubefan/internal/serve/access
            - github.com/kubefan/kubefan/internal/serve/view
            - github.com/kubefan/kubefan/internal/serve/upstream
            - github.com/kubefan/kubefan/internal/serve/wire
            - github.com/kubefan/kubefan/internal/serve/budget
          deny: *internal
        host:
          list-mode: lax
          files: ["**/internal/serve/host/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/routes
            - github.com/kubefan/kubefan/internal/serve/access
            - github.com/kubefan/kubefan/internal/serve/upstream
            - github.com/kubefan/kubefan/internal/serve/budget
          deny: *internal
        installed:
          list-mode: lax
          files: ["**/internal/serve/authority/*.go", "**/internal/serve/webhook/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/inject
          deny: *internal
        servers:
          list-mode: lax
          files: ["**/internal/serve/gateway/*.go", "**/internal/serve/node/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/serve/host
            - github.com/kubefan/kubefan/internal/serve/authority
            - github.com/kubefan/kubefan/internal/serve/webhook
            - github.com/kubefan/kubefan/internal/serve/routes
            - github.com/kubefan/kubefan/internal/serve/apidocs
            - github.com/kubefan/kubefan/internal/serve/reads
            - github.com/kubefan/kubefan/internal/serve/access
            - github.com/kubefan/kubefan/internal/serve/view
            - github.com/kubefan/kubefan/internal/serve/feed
            - github.com/kubefan/kubefan/internal/serve/upstream
            - github.com/kubefan/kubefan/internal/serve/mirror
            - github.com/kubefan/kubefan/internal/serve/wire
            - github.com/kubefan/kubefan/internal/serve/budget
          deny: *internal
        operator:
          list-mode: lax
          files: ["**/cache/*.go", "**/gc/*.go", "**/internal/operator/**/*.go", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/operator/
          deny: *internal
        bulk:
          list-mode: lax
          files: ["**/bulk/**/*.go", "**/bulk/*.go", "**/internal/inject/*.go", "**/api/**/*.go", "!**/internal/serve/**", "!$test"]
          allow:
            - github.com/kubefan/kubefan/internal/kube/
            - github.com/kubefan/kubefan/internal/bulk/
          deny: *internal
    gocritic:
      disabled-checks:
        - appendAssign
        - ifElseChain
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-keys-type
        - name: dot-imports
        - name: early-return
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unexported-return
        - name: var-declaration
        - name: var-naming

  exclusions:
    presets:
      - std-error-handling # Close, Flush, os.Remove and the print functions

formatters:
  enable:
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/kubefan/kubefan

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
