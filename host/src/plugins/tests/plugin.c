/* A plugin that registers whatever REGISTER says, and appends to the file MARK: `l` when it is
 * loaded, `e` at each entry and `s` at each shutdown. None of its functions is ever called. */
#include <stdio.h>
#include <string.h>

typedef struct { const char *ptr; size_t len; } text;
typedef const void *(*get_table)(void *, const char *);
typedef struct { void *ctx; get_table get; text info; } host;
typedef struct { void *ctx; get_table get; void (*shutdown)(void *); } plugin;
typedef struct {
    unsigned (*harness)(void *, void *, text);
    unsigned (*provider)(void *, text);
    unsigned (*middleware)(void *, void *, text);
    unsigned (*tool)(void *, void *, text);
    unsigned (*hook)(void *, void *);
} registry;

#define TEXT(s) (text){s, strlen(s)}
#define HARNESS(id) r->harness(h->ctx, 0, TEXT("{\"id\":\"" #id "\"}"))
#define PROVIDER(id) r->provider(h->ctx, TEXT("{\"id\":\"" #id "\"}"))
#define MIDDLEWARE r->middleware(h->ctx, 0, TEXT("{}"))
#define TOOL(name) \
    r->tool(h->ctx, 0, TEXT("{\"name\":\"" #name "\",\"description\":\"d\",\"inputSchema\":{\"type\":\"object\"}}"))
#define HOOK r->hook(h->ctx, 0)

static void mark(int letter) {
    FILE *file = fopen(MARK, "a");
    if (file) { fputc(letter, file); fclose(file); }
}
__attribute__((constructor)) static void loaded(void) { mark('l'); }
static void end(void *ctx) { mark('s'); }
static unsigned fail(void) { return 4; }
static unsigned (*const functions[])(void) = {fail, fail};

static const void *table(void *ctx, const char *name) {
    const char *names[] = {"harness/1", "middleware/1", "tool/1", "agent_end/1"};
    for (int i = 0; i < 4; i++)
        if (!strcmp(name, names[i])) return functions;
    return 0;
}

const char tackroom_manifest_test[] = MANIFEST;

unsigned tackroom_entry_test(const host *h, plugin *p) {
    const registry *r = h->get(h->ctx, "registry/1");
    mark('e');
    *p = (plugin){0, table, end};
    REGISTER;
    return 0;
}
