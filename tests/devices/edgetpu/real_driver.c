/* libedgetpu's entry points, over the copy of Google's driver that is linked into the tflite-support wheel.
 *
 * That module does not export the driver, so real_driver.py passes its functions' offsets as AT_ macros. It needs
 * Python's own symbols, and so loads only inside Python.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int type; const char *path; } Record;
typedef struct { const char *text; size_t length; char inline_text[16]; } CppString;

static char *base;
#define CALL(name, result, ...) ((result(*)(__VA_ARGS__))(base + AT_##name))
#define MANAGER CALL(GetSingleton, void *, void)()

__attribute__((constructor)) static void load(void) {
  struct link_map *module;
  void *handle = dlopen("google_driver.so", RTLD_LAZY);
  if (!handle) fputs(dlerror(), stderr), abort();
  dlinfo(handle, RTLD_DI_LINKMAP, &module);
  base = (char *)module->l_addr;
}

Record *edgetpu_list_devices(size_t *count) { return CALL(edgetpu_list_devices, Record *, size_t *)(count); }
void edgetpu_free_devices(Record *records) { CALL(edgetpu_free_devices, void, Record *)(records); }
void tflite_plugin_destroy_delegate(void *delegate) { CALL(edgetpu_free_delegate, void, void *)(delegate); }
void edgetpu_verbosity(int level) { CALL(SetVerbosity, int, void *, int)(MANAGER, level); }

const char *edgetpu_version(void) {
  static CppString version; /* C++ builds it in place */
  if (!version.text) CALL(Version, void, CppString *, void *)(&version, MANAGER);
  return version.text;
}

/* With DRIVER_OF_2021 set, the driver hands over its kernel as a build against TensorFlow 2.5 does. That struct has
 * grown since, so the interpreter takes what happens to lie behind it for the newer fields. */
typedef struct { void *of_2021[8], *newer[8]; } Kernel;
typedef struct Context { void *others[8]; int (*add_kernel)(struct Context *, Kernel, void *, void *); } Context;
typedef struct Delegate { void *data; int (*prepare)(Context *, struct Delegate *); } Delegate;
static Context real_context;
static Delegate real_delegate;

static int add_short_kernel(Context *context, Kernel kernel, void *nodes, void *delegate) {
  memset(kernel.newer, 0x55, sizeof kernel.newer);
  return real_context.add_kernel(context, kernel, nodes, delegate);
}

static int prepare_as_in_2021(Context *context, Delegate *delegate) {
  real_context = *context, context->add_kernel = add_short_kernel;
  return real_delegate.prepare(context, delegate);
}

/* The plugin's own entry point is not in the wheel. Like it, this counts the USB devices in the driver's order. */
void *tflite_plugin_create_delegate(char **keys, char **values, size_t options, void *on_error) {
  size_t index, count;
  if (options != 1 || strcmp(keys[0], "device") || sscanf(values[0], "usb:%zu", &index) != 1) return NULL;
  Record *records = edgetpu_list_devices(&count);
  Delegate *delegate = NULL;
  if (index < count)
    delegate = CALL(edgetpu_create_delegate, void *, int, const char *, void *, size_t)(
        records[index].type, records[index].path, NULL, 0);
  edgetpu_free_devices(records);
  if (delegate && getenv("DRIVER_OF_2021")) real_delegate = *delegate, delegate->prepare = prepare_as_in_2021;
  return delegate;
}
