# Builds the plugin into OUT. INCLUDE is the folder that holds tackroom.h.
INCLUDE ?= ../../plugin-api/include
OUT ?= .
GO ?= go
SUFFIX := $(if $(filter Darwin,$(shell uname -s)),dylib,so)

$(OUT)/libgo_harness.$(SUFFIX): harness.go glue.c glue.h $(INCLUDE)/tackroom.h
	CGO_ENABLED=1 CC="$(CC)" CPATH="$$(cd "$(INCLUDE)" && pwd)" \
		"$(GO)" build -buildmode=c-shared -buildvcs=false -trimpath -o "$@" .
	rm -f "$(OUT)/libgo_harness.h"
