GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := bin/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
HELM_VERSION := v4.3.3
HELM := bin/helm-$(HELM_VERSION)/helm

# Narrows test, test-quick and lint, as in: make test PACKAGES=./internal/serve/mirror
PACKAGES ?= ./...

FUZZTIME ?= 200000x

# How long soak runs, and the seed of soak and test-gc. 0 takes a random one, which is printed.
SOAK ?= 30m
SEED ?= 0

# What dist builds, and the version that it and build stamp.
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION ?= $(shell git describe --tags --match 'v*' --always --dirty 2>/dev/null)
STAMP = -X github.com/kubefan/kubefan/internal/kube/buildinfo.release=$(VERSION)

.DEFAULT_GOAL := help

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build bin/kubefan
	go build -ldflags "$(STAMP)" -o bin/kubefan ./cmd/kubefan

# An archive has the binary, and links to it under the names that kubectl looks for.
.PHONY: dist
dist: ## Build the release archives and their checksums in dist/
	@test -n "$(VERSION)" || { echo "This is not a git checkout; name the version, as in: make dist VERSION=v0.1.0" >&2; exit 1; }
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=kubefan_$(VERSION)_$${os}_$$arch; \
		GOOS=$$os GOARCH=$$arch CGO_ENABLED=0 go build -trimpath -ldflags "-s -w $(STAMP)" -o dist/$$name/kubefan ./cmd/kubefan; \
		ln -s kubefan dist/$$name/kubectl-fan; \
		ln -s kubefan dist/$$name/kubectl_complete-fan; \
		tar -C dist/$$name --owner=0 --group=0 -czf dist/$$name.tar.gz kubefan kubectl-fan kubectl_complete-fan; \
		rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 *.tar.gz > checksums.txt

.PHONY: demo
demo: build ## Run the gateway in front of a local, changing cluster
	@bin/kubefan demo

# Without the GORACE setting, each test binary sleeps for a second as it exits. GOGC spends
# memory to spare CPU, in the linker and the control plane too. lint runs vet.
GO_TEST := GORACE=atexit_sleep_ms=0 GOGC=200 go test -vet=off

.PHONY: test
test: control-plane helm ## Run every test with the race detector
	$(GO_TEST) -race -timeout 20m $(PACKAGES)

# test-quick takes a package if its tests do not import the sandbox, or if it keeps those that
# do under one TestOnARealServer, which is then left out.
SANDBOX := github.com/kubefan/kubefan/internal/sandbox
QUICK_PACKAGES = $(shell \
	go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.Dir}}|{{.ImportPath}} {{join .TestImports " "}} {{join .XTestImports " "}} {{end}}' $(PACKAGES) | \
	while IFS='|' read -r dir imports; do \
		if ! echo "$$imports " | grep -qF '$(SANDBOX) ' || grep -q '^func TestOnARealServer' "$$dir"/*_test.go; then echo "$${imports%% *}"; fi; \
	done)

.PHONY: test-quick
test-quick: ## Run the tests that need no control plane, without the race detector
	@$(GO_TEST) -skip '^TestOnARealServer$$' $(QUICK_PACKAGES)

.PHONY: test-browser
test-browser: control-plane ## Test examples/browser in headless Chromium, which must be on PATH
	go test -race -count 1 -tags browser ./examples/browser

.PHONY: test-gc
test-gc: ## Compare package gc with kube-controller-manager, or as in: make test-gc SEED=7
	@go run ./internal/sandbox/prebuild -controller-manager
	go test -v -count 1 -timeout 20m -tags controllermanager ./gc -run TestKubeControllerManager -seed $(SEED)

.PHONY: test-kubelet
test-kubelet: kubelets helm ## Test the gateway and kubefan node with real kubelets, on Linux
	go test -race -v -count 1 -tags kubelet ./e2e ./e2e/join -run TestRealKubelet

.PHONY: test-agents
test-agents: kubelets helm ## Run prometheus and python3's package kubernetes, which must be on PATH, through the gateway, on Linux
	go test -v -count 1 -tags kubelet,agents ./e2e/join -run TestAgents

.PHONY: soak
soak: control-plane ## Inject random faults for half an hour, or as in: make soak SOAK=5m SEED=7
	@mkdir -p bin
	go test -race -v -timeout 0 -artifacts -outputdir bin ./e2e/robustness -run TestPromisesHoldUnderFaults -soak $(SOAK) -seed $(SEED)
	go test -v -count 1 ./e2e -run TestWatchesLeaveNothingBehind -watches 100000

.PHONY: fuzz
fuzz: ## Run each fuzz target for a while, or as in: make fuzz FUZZTIME=10m
	@for package in ./internal/serve/wire ./internal/bulk/frames; do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x $$package || exit 1; \
		done; \
	done

.PHONY: lint
lint: $(GOLANGCI_LINT) ## Run gofmt, go vet and golangci-lint
	@unformatted=$$(gofmt -l $(PACKAGES:/...=)) || exit 1; \
	if [ -n "$$unformatted" ]; then echo "Run: gofmt -w" $$unformatted >&2; exit 1; fi
	go vet -tags agents,browser,controllermanager,kubelet $(PACKAGES)
	$(GOLANGCI_LINT) run $(PACKAGES)

.PHONY: bench
bench: kubelets ## Measure kubefan against kube-apiserver
	go run ./bench

# A step of its own, so that a cold build does not count against go test's timeout.
.PHONY: control-plane
control-plane: ## Build etcd, kube-apiserver and kubectl once, and print their folder
	@go run ./internal/sandbox/prebuild

.PHONY: kubelets
kubelets: ## Build the control plane, a hollow kubelet and kube-scheduler once
	@go run ./internal/sandbox/prebuild -kubelets

.PHONY: helm
helm: $(HELM) ## Build bin/helm, which the chart's tests run
	@ln -sf $(HELM:bin/%=%) bin/helm

# These are installed by version, so that their dependencies stay out of go.mod.
$(HELM):
	GOBIN="$(CURDIR)/$(@D)" go install helm.sh/helm/v4/cmd/helm@$(HELM_VERSION)

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
