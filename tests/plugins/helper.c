/* A library that is no plugin, for a folder plugin to link to. */

const char *drill_word(void) { return "from the helper"; }
