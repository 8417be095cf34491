# Builds the plugin into OUT. INCLUDE is the folder that holds tackroom.h.
INCLUDE ?= ../../plugin-api/include
OUT ?= .
CXXFLAGS ?= -O2
SUFFIX := $(if $(filter Darwin,$(shell uname -s)),dylib,so)

$(OUT)/libcpp_harness.$(SUFFIX): harness.cpp $(INCLUDE)/tackroom.h
	$(CXX) $(CXXFLAGS) -std=c++17 -Wall -Wextra -pedantic -Werror -shared -fPIC -pthread \
		-fvisibility=hidden -I"$(INCLUDE)" $< -o "$@"
