/* A stand-in for libedgetpu: the same entry points, over simulated devices that fail on demand.
 *
 * Its state is the folder that it was loaded from, which stand_in.py arranges. A device is a folder there, named
 * apex_N (PCIe) or like 2-1 (USB). A fault is a file in it: NAME strikes once, NAME.always every time.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

/* TFLite's C interface, as far as a delegate needs it. The wheels have no headers. */
enum { INT8 = 9 };
typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct { int size, data[]; } Ints;
typedef struct {
  int type;
  char *data;
  Ints *dims;
  float scale;
  int32_t zero_point;
  int allocation_type;
  size_t bytes;
  void *allocation, *name, *delegate;
  int buffer_handle;
  char stale, variable;
  struct { int type; void *params; } quantization;
  void *sparsity, *dims_signature;
} Tensor;
typedef struct {
  Ints *inputs, *outputs, *intermediates, *temporaries;
  void *user_data, *builtin_data;
  const char *options;
  int options_size;
} Node;
typedef struct {
  void *(*init)(Context *, const char *, size_t);
  void (*free)(Context *, void *);
  int (*prepare)(Context *, Node *);
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int32_t builtin_code;
  const char *custom_name;
  int version;
  uint64_t added_later[8];
} Registration;
struct Context {
  size_t tensors_size;
  int (*get_plan)(Context *, Ints **);
  Tensor *tensors;
  void *impl, *resize_tensor;
  void (*report)(Context *, const char *, ...);
  void *add_tensors;
  int (*get_node)(Context *, int, Node **, Registration **);
  int (*replace)(Context *, Registration, const Ints *, Delegate *);
};
struct Delegate {
  void *data;
  int (*prepare)(Context *, Delegate *);
  void *buffer_functions[3];
  int64_t flags;
  uint64_t added_later[8];
};
typedef struct { Delegate *delegate; Ints *nodes; } DelegateParams;

/* Listing */

enum { PCI, USB, MOST_DEVICES = 16, PATH = 512 };
typedef struct { int type; const char *path; } Record;
typedef struct { Record records[MOST_DEVICES]; char paths[MOST_DEVICES][PATH]; } Listing;

static int verbosity;

static const char *in(const char *folder, const char *name, const char *suffix) {
  static __thread char path[2 * PATH];
  snprintf(path, sizeof path, "%s/%s%s", folder, name, suffix);
  return path;
}

static int has(const char *folder, const char *name) { return !access(in(folder, name, ""), F_OK); }

static int strikes(const char *folder, const char *fault) {
  return !unlink(in(folder, fault, "")) || !access(in(folder, fault, ".always"), F_OK);
}

static void hang(void) { for (;;) pause(); }

void edgetpu_verbosity(int level) { verbosity = level; }
const char *edgetpu_version(void) { return "BuildLabel(stand-in), RuntimeVersion(14)"; }
void edgetpu_free_devices(Record *records) { free(records); }

/* As in the real driver: PCIe, then USB devices without firmware, then those with it. */
Record *edgetpu_list_devices(size_t *count) {
  Dl_info self;
  char library[PATH];
  dladdr((void *)in, &self);
  snprintf(library, sizeof library, "%s", self.dli_fname);
  const char *home = dirname(library);
  if (strikes(home, "segfault-listing")) raise(SIGSEGV);
  if (strikes(home, "hang-listing")) hang();

  glob_t found = {0};
  glob(in(home, "*", "/plugged"), 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++) *strrchr(found.gl_pathv[i], '/') = 0;
  Listing *listing = malloc(sizeof *listing);
  *count = 0;
  for (int rank = 0; rank < 3; rank++)
    for (size_t i = 0; i < found.gl_pathc && *count < MOST_DEVICES; i++) {
      const char *path = found.gl_pathv[i];
      int type = strstr(strrchr(path, '/'), "apex_") ? PCI : USB;
      if (rank != (type == PCI ? 0 : 1 + has(path, "firmware"))) continue;
      listing->records[*count] = (Record){type, strcpy(listing->paths[*count], path)};
      ++*count;
    }
  globfree(&found);
  if (*count) return listing->records;
  free(listing);
  return NULL;
}

/* The one device that this process has open */

static char device[PATH];
static int held = -1, kernels;
static long invoke_ns;

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  FILE *log = fopen(in(device, "events", ""), "a");
  if (log) vfprintf(log, format, arguments), fclose(log);
  va_end(arguments);
}

static void *driver_thread(void *unused) {
  while (has(device, "plugged") && !strikes(device, "abort")) usleep(20000);
  fputs("F driver/usb/usb_driver.cc:406] HandleQueuedBulkIn transfer in failed. "
        "Not found: USB transfer error 5 [LibUsbDataInCallback]\n", stderr);
  abort();
  return unused;
}

static double seconds(struct timespec time) { return time.tv_sec + time.tv_nsec / 1e9; }

/* What the chip would compute. See `compile_model` in models.py. */
static void compute(Context *context, Node *node) {
  const Node *original = node->user_data;
  const Tensor *input = &context->tensors[original->inputs->data[0]];
  for (int i = 0; i < original->outputs->size; i++) {
    Tensor *output = &context->tensors[original->outputs->data[i]];
    if (!strncmp(original->options, "COPY", 4)) {
      memcpy(output->data, input->data, output->bytes);
    } else { /* the real compiler's output, which only the chip can run: the lowest value finds nothing */
      memset(output->data, output->type == INT8 ? -128 : 0, output->bytes);
    }
  }
}

static int invoke(Context *context, Node *node) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  note("invoke %.6f\n", seconds(start));
  if (strikes(device, "hang")) hang();
  if (strikes(device, "segfault")) raise(SIGSEGV);
  if (strikes(device, "error")) {
    context->report(context, "Failed to execute request. Deadline exceeded.");
    return 1;
  }
  compute(context, node);
  end.tv_sec = start.tv_sec + (start.tv_nsec + invoke_ns) / 1000000000;
  end.tv_nsec = (start.tv_nsec + invoke_ns) % 1000000000;
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL)) {}
  return 0;
}

static void *init_kernel(Context *context, const char *buffer, size_t size) {
  Node *node;
  Registration *registration;
  context->get_node(context, ((const DelegateParams *)buffer)->nodes->data[0], &node, &registration);
  kernels++;
  return memcpy(malloc(sizeof *node), node, sizeof *node);
}

static void free_kernel(Context *context, void *node) { kernels--, free(node); }

static int claim_nodes(Context *context, Delegate *delegate) {
  Registration kernel = {init_kernel, free_kernel, NULL, invoke, .custom_name = "StandIn", .version = 1};
  Ints *plan;
  context->get_plan(context, &plan);
  for (int i = 0; i < plan->size; i++) {
    Node *node;
    Registration *registration;
    context->get_node(context, plan->data[i], &node, &registration);
    if (registration->custom_name && !strcmp(registration->custom_name, "edgetpu-custom-op"))
      return context->replace(context, kernel, (Ints *)(int[]){1, plan->data[i]}, delegate);
  }
  return 0;
}

static int select_device(const char *option) {
  const char *colon = strchr(option, ':');
  int index = colon ? atoi(colon + 1) : 0;
  size_t count;
  Record *records = edgetpu_list_devices(&count);
  *device = 0;
  for (size_t i = 0; i < count; i++) {
    const char *type = records[i].type == USB ? "usb" : "pci";
    if ((!*option || colon == option || !strncmp(option, type, 3)) && !index--) strcpy(device, records[i].path);
  }
  edgetpu_free_devices(records);
  return *device;
}

static Delegate *refuse(const char *reason) {
  if (verbosity) fprintf(stderr, "I tflite/edgetpu_context_direct.cc:401] Failed to open device: %s\n", reason);
  return NULL;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *on_error) {
  const char *option = "";
  for (size_t i = 0; i < count; i++)
    if (!strcmp(keys[i], "device")) option = values[i];
  if (!select_device(option)) return NULL;
  note("attempt %d\n", getpid());
  if (strikes(device, "hang-open")) hang();
  if (strikes(device, "refuse")) return NULL;
  held = open(in(device, "firmware", ""), O_CREAT | O_RDWR, 0666);
  if (flock(held, LOCK_EX | LOCK_NB)) return refuse("Deadline exceeded: USB error -6 [ClaimInterface]");

  FILE *speed = fopen(in(device, "invoke_ns", ""), "r");
  if (fscanf(speed, "%ld", &invoke_ns) != 1) abort();
  fclose(speed);
  pthread_t thread;
  pthread_create(&thread, NULL, driver_thread, NULL);
  note("open %d\n", getpid());
  Delegate *delegate = calloc(1, sizeof *delegate);
  delegate->prepare = claim_nodes;
  delegate->flags = 1; /* allows dynamic tensors, as the real one does */
  return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  if (!delegate) return;
  if (kernels) raise(SIGSEGV); /* freed before its interpreter */
  if (strikes(device, "hang-close")) hang();
  note("close %d\n", getpid());
  close(held);
  free(delegate);
}
