#include "tackroom.h"

TACKROOM_MANIFEST(seed) =
    "{\"abi\":\"1.0\",\"id\":\"seed\",\"name\":\"S\",\"version\":\"1.0.0\",\"description\":\"d\"}";

TACKROOM_ENTRY(seed, host, plugin) { return TACKROOM_OK; }
