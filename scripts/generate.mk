GENERATOR := $(CURDIR)/.tools/generate/bin

.PHONY: generate

generate: $(GENERATOR)/buf
	scripts/generate-python "$(GENERATOR)"

$(GENERATOR)/buf:
	$(PYTHON) -m venv .tools/generate
	$(GENERATOR)/pip install -q buf-bin==1.75.0 grpcio-tools==1.69.0 mypy-protobuf==3.7.0 protobuf==5.29.6
