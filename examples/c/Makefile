# Builds the plugins into OUT. INCLUDE is the folder that holds tackroom.h.
INCLUDE ?= ../../plugin-api/include
OUT ?= .
CFLAGS ?= -O2
SUFFIX := $(if $(filter Darwin,$(shell uname -s)),dylib,so)

all: $(foreach name,harness middleware guard,$(OUT)/libc_$(name).$(SUFFIX))

$(OUT)/libc_%.$(SUFFIX): %.c $(INCLUDE)/tackroom.h
	$(CC) $(CFLAGS) -std=c99 -Wall -Wextra -pedantic -Werror -shared -fPIC -fvisibility=hidden \
		-I"$(INCLUDE)" $< -o "$@"

.PHONY: all
