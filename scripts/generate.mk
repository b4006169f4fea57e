GENERATOR := $(CURDIR)/.tools/generate/bin
STANDARD_PROTOS := clients/typescript/proto
NODE_MODULES := clients/typescript/node_modules/.package-lock.json

.PHONY: generate check-proto

# Java is not here: its Maven build generates its own stubs.
generate: $(GENERATOR)/buf $(GENERATOR)/protoc-gen-go $(NODE_MODULES)
	scripts/generate-python "$(GENERATOR)"
	"$(GENERATOR)/buf" generate
	"$(GENERATOR)/buf" generate $(STANDARD_PROTOS) --template $(STANDARD_PROTOS)/buf.gen.yaml

check-proto: generate
	scripts/generate-check "$(GENERATOR)/buf"

# The plugins depend on this file, so that a changed pin installs them again.
$(GENERATOR)/buf: scripts/generate.mk
	$(PYTHON) -m venv .tools/generate
	"$(GENERATOR)/pip" install -q buf-bin==1.75.0 grpcio-tools==1.69.0 mypy-protobuf==3.7.0 protobuf==5.29.6
	@touch "$@"

$(GENERATOR)/protoc-gen-go: scripts/generate.mk
	GOBIN="$(GENERATOR)" go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	GOBIN="$(GENERATOR)" go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	@touch "$@"

$(NODE_MODULES): clients/typescript/package-lock.json
	npm ci --prefix clients/typescript --no-audit --no-fund
