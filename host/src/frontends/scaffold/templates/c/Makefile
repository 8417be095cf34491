CFLAGS ?= -O2 -Wall -Wextra -pedantic
TACKROOM ?= tackroom

ifeq ($(OS),Windows_NT)
LIBRARY := @LIBRARY@.dll
else ifeq ($(shell uname -s),Darwin)
LIBRARY := lib@LIBRARY@.dylib
else
LIBRARY := lib@LIBRARY@.so
endif

$(LIBRARY): plugin.c include/tackroom.h
	$(CC) -std=c99 -Iinclude $(CPPFLAGS) $(CFLAGS) -shared -fPIC -fvisibility=hidden $(LDFLAGS) plugin.c $(LDLIBS) -o $@

plugin_test: plugin_test.c plugin.c include/tackroom.h
	$(CC) -std=c99 -Iinclude $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) plugin_test.c plugin.c $(LDLIBS) -o $@

test: plugin_test
	./plugin_test

check: $(LIBRARY)
	$(TACKROOM) plugins check $(LIBRARY) --strict --junit check.xml

clean:
	rm -f $(LIBRARY) plugin_test check.xml

.PHONY: test check clean
