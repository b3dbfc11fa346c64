/* A libusb-1.0 behind which USB Corals are simulated, well enough for Google's real driver. No real USB is touched.
 *
 * The folder that this library was loaded from stands for the machine's root, and real_driver.py arranges it. A
 * Coral is a folder in sys/bus/usb/devices with the kernel's usual files, and has a node in dev/bus/usb. Other files
 * in its folder give it its speed and its faults, and take its log. The chip computes nothing: it gives the answers
 * in the file `answers`, in turn.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <libusb-1.0/libusb.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUS = 2, PORTS = 8, PATH = 1024, MOST_FIRMWARE = 1 << 16, MOST_REGISTERS = 512, MOST_TRANSFERS = 256 };
enum { MOST_ANSWER = 1 << 20 };

/* The machine's files */

static char root[PATH / 2];

__attribute__((constructor)) static void find_root(void) {
  Dl_info self;
  dladdr((void *)find_root, &self);
  snprintf(root, sizeof root, "%s", self.dli_fname);
  dirname(root);
}

static const char *file_of(int port, const char *name) {
  static __thread char path[PATH];
  snprintf(path, sizeof path, "%s/sys/bus/usb/devices/%d-%d/%s", root, BUS, port, name);
  return path;
}

static bool has(int port, const char *name) { return !access(file_of(port, name), F_OK); }
static bool strikes(int port, const char *fault) { return !unlink(file_of(port, fault)); }

static long read_number(int port, const char *name, int base) {
  char text[32] = "";
  int file = open(file_of(port, name), O_RDONLY);
  if (file >= 0 && read(file, text, sizeof text - 1) < 0) *text = 0;
  close(file);
  return strtol(text, NULL, base);
}

__attribute__((format(printf, 4, 5))) static void print(int port, const char *name, const char *mode,
                                                        const char *format, ...) {
  va_list values;
  va_start(values, format);
  FILE *file = fopen(file_of(port, name), mode);
  if (file) vfprintf(file, format, values), fclose(file);
  va_end(values);
}

static const char *node_of(int port) {
  static __thread char path[PATH];
  snprintf(path, sizeof path, "%s/dev/bus/usb/%03d/%03ld", root, BUS, read_number(port, "devnum", 10));
  return path;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

/* Listing and opening */

struct libusb_device { int port; };
struct libusb_device_handle {
  libusb_device device;
  int claim; /* the node, locked, or -1 */
  unsigned char firmware[MOST_FIRMWARE];
  int received, read_back;
  bool downloading;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool closed;

int libusb_init(libusb_context **context) { return *context = (libusb_context *)root, 0; }
void libusb_exit(libusb_context *context) {}
void libusb_free_device_list(libusb_device **list, int unref) { free(list); }
uint8_t libusb_get_bus_number(libusb_device *device) { return BUS; }
uint8_t libusb_get_port_number(libusb_device *device) { return device->port; }
int libusb_get_port_numbers(libusb_device *device, uint8_t *ports, int most) { return *ports = device->port, 1; }
int libusb_get_device_speed(libusb_device *device) { return LIBUSB_SPEED_SUPER; }
libusb_device *libusb_get_device(libusb_device_handle *handle) { return &handle->device; }
int libusb_set_configuration(libusb_device_handle *handle, int configuration) { return 0; }

ssize_t libusb_get_device_list(libusb_context *context, libusb_device ***list) {
  static libusb_device devices[PORTS + 1];
  ssize_t count = 0;
  *list = calloc(PORTS + 1, sizeof **list);
  for (int port = 1; port <= PORTS; port++)
    if (has(port, "idVendor")) devices[port].port = port, (*list)[count++] = &devices[port];
  return count;
}

int libusb_get_device_descriptor(libusb_device *device, struct libusb_device_descriptor *descriptor) {
  *descriptor = (struct libusb_device_descriptor){
      .bLength = LIBUSB_DT_DEVICE_SIZE, .bDescriptorType = LIBUSB_DT_DEVICE, .bcdUSB = 0x0310,
      .idVendor = read_number(device->port, "idVendor", 16),
      .idProduct = read_number(device->port, "idProduct", 16), .bNumConfigurations = 1};
  return 0;
}

/* It goes by the node's mode, since the tests may run as root, who can open anything. */
int libusb_open(libusb_device *device, libusb_device_handle **handle) {
  struct stat node;
  if (stat(node_of(device->port), &node)) return LIBUSB_ERROR_NO_DEVICE;
  if (!(node.st_mode & S_IWUSR)) return LIBUSB_ERROR_ACCESS;
  *handle = calloc(1, sizeof **handle);
  (*handle)->device = *device, (*handle)->claim = -1;
  closed = false;
  return 0;
}

int libusb_claim_interface(libusb_device_handle *handle, int interface) {
  int node = open(node_of(handle->device.port), O_RDONLY | O_CLOEXEC);
  bool taken = flock(node, LOCK_EX | LOCK_NB);
  print(handle->device.port, "events", "a", "%s %d\n", taken ? "refusal" : "claim", getpid());
  if (taken) return close(node), LIBUSB_ERROR_BUSY;
  handle->claim = node;
  return 0;
}

int libusb_release_interface(libusb_device_handle *handle, int interface) {
  if (handle->claim >= 0) close(handle->claim);
  handle->claim = -1;
  return 0;
}

void libusb_close(libusb_device_handle *handle) {
  libusb_release_interface(handle, 0);
  pthread_mutex_lock(&lock);
  closed = true; /* which ends libusb_handle_events */
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  free(handle);
}

/* With new firmware a Coral leaves the bus, and comes back with other ids, another address and so another node. */
int libusb_reset_device(libusb_device_handle *handle) {
  int port = handle->device.port;
  if (!handle->received) return 0;
  if (read_number(port, "idVendor", 16) == 0x18d1) return LIBUSB_ERROR_NOT_FOUND; /* the driver resets twice */
  long address = read_number(port, "devnum", 10) + 1;
  unlink(node_of(port));
  print(port, "devnum", "w", "%ld\n", address);
  if (!has(port, "container")) close(creat(node_of(port), has(port, "half-a-rule") ? 0444 : 0666));
  print(port, "idVendor", "w", "18d1\n");
  print(port, "idProduct", "w", "9302\n");
  print(port, "events", "a", "firmware %d\n", handle->received);
  return LIBUSB_ERROR_NOT_FOUND;
}

/* Control transfers: descriptors, the firmware load (USB DFU 1.1), and the chip's registers */

static int answer(unsigned char *data, int room, const void *bytes, int count) {
  memcpy(data, bytes, count < room ? count : room);
  return count < room ? count : room;
}

static int describe(libusb_device_handle *handle, int type, unsigned char *data, int length) {
  static const unsigned char configuration[] = {
      9, LIBUSB_DT_CONFIG, 27, 0, 1, 1, 0, 0x80, 250,                        /* 27 bytes, one interface */
      9, LIBUSB_DT_INTERFACE, 0, 0, 0, LIBUSB_CLASS_APPLICATION, 1, 2, 0,    /* in DFU mode */
      9, 0x21, 0x07, 0xff, 0, 0x00, 0x01, 0x10, 0x01};                       /* blocks of 256, up and down */
  struct libusb_device_descriptor device;
  libusb_get_device_descriptor(&handle->device, &device);
  return type == LIBUSB_DT_DEVICE ? answer(data, length, &device, sizeof device)
                                  : answer(data, length, configuration, sizeof configuration);
}

static int load_firmware(libusb_device_handle *handle, int request, unsigned char *data, int length) {
  enum { DOWNLOAD = 1, UPLOAD, GET_STATUS, IDLE = 2, DOWNLOAD_IDLE = 5 };
  if (request == GET_STATUS)
    return answer(data, length, (unsigned char[6]){[4] = handle->downloading ? DOWNLOAD_IDLE : IDLE}, 6);
  if (request == UPLOAD) { /* the driver reads it back to check it */
    length = answer(data, length, handle->firmware + handle->read_back, handle->received - handle->read_back);
    handle->read_back += length;
  } else if (request == DOWNLOAD) {
    handle->received += answer(handle->firmware + handle->received, MOST_FIRMWARE - handle->received, data, length);
    handle->downloading = length;
  }
  return length;
}

/* A register keeps what is written to it, but for two that the driver polls until the chip has obeyed. */
static int use_register(uint32_t address, bool reading, unsigned char *data, int length) {
  enum { POWER = 0x1a318, RUN_CONTROL = 0x44018, ASKED_SHIFT = 22, SLEEP = 3, STATE_SHIFT = 8, ASLEEP = 2 };
  static struct { uint32_t address; uint64_t value; } registers[MOST_REGISTERS];
  int slot = 0;
  while (registers[slot].address && registers[slot].address != address) slot++;
  registers[slot].address = address;
  uint64_t *value = &registers[slot].value;
  if (reading) return answer(data, length, value, sizeof *value);
  *value = 0;
  if (address != RUN_CONTROL) memcpy(value, data, length);
  if (address == POWER) {
    uint64_t state = (*value >> ASKED_SHIFT & 3) == SLEEP ? ASLEEP : 0;
    *value = (*value & ~(3ull << STATE_SHIFT)) | state << STATE_SHIFT;
  }
  return length;
}

int libusb_control_transfer(libusb_device_handle *handle, uint8_t type, uint8_t request, uint16_t value,
                            uint16_t index, unsigned char *data, uint16_t length, unsigned timeout) {
  if (!has(handle->device.port, "idVendor")) return LIBUSB_ERROR_NO_DEVICE;
  switch (type & (LIBUSB_REQUEST_TYPE_CLASS | LIBUSB_REQUEST_TYPE_VENDOR)) {
    case LIBUSB_REQUEST_TYPE_STANDARD: return describe(handle, value >> 8, data, length);
    case LIBUSB_REQUEST_TYPE_CLASS: return load_firmware(handle, request, data, length);
    default: return use_register(index << 16 | value, type & LIBUSB_ENDPOINT_IN, data, length);
  }
}

int libusb_bulk_transfer(libusb_device_handle *handle, unsigned char endpoint, unsigned char *data, int length,
                         int *sent, unsigned timeout) { return *sent = length, 0; }
int libusb_interrupt_transfer(libusb_device_handle *handle, unsigned char endpoint, unsigned char *data,
                              int length, int *sent, unsigned timeout) { return LIBUSB_ERROR_TIMEOUT; }

/* Requests. Each block to the chip has a header with its length and kind. A request that brings weights and no
 * picture fills the cache. One that brings a picture is answered, and ends `invoke_us` after its first byte. */

enum { TO_CHIP = 0x01, ANSWERS = 0x81, EVENTS = 0x82 };
enum { INSTRUCTIONS, PICTURE, WEIGHTS, FINISHED = 4 };

static struct {
  int kind;
  long block_left, answer_left, picture_sum, invokes;
  unsigned char answer[MOST_ANSWER], *unsent;
  double finished; /* when the last request did */
  double started, due; /* 0 between requests, and 0 until the request is complete */
  bool has_picture, hung, times_out, unplugged;
} chip;

/* A real controller sends a block as soon as it has been submitted and the chip is free. */
static void begin_request(int port, double submitted) {
  chip.started = submitted > chip.finished ? submitted : chip.finished, chip.picture_sum = 0;
  chip.hung = strikes(port, "hang"), chip.times_out = strikes(port, "timeout");
  if ((chip.unplugged = strikes(port, "unplug"))) unlink(file_of(port, "idVendor"));
}

static void load_answer(int port) {
  struct stat answers;
  long bytes = read_number(port, "answer_bytes", 10);
  int file = open(file_of(port, "answers"), O_RDONLY);
  if (fstat(file, &answers)) abort();
  chip.answer_left = pread(file, chip.unsent = chip.answer, bytes, chip.invokes++ * bytes % answers.st_size);
  close(file);
}

static void take_block(int port, const unsigned char *bytes, int length, double submitted) {
  if (!chip.started) begin_request(port, submitted);
  if (!chip.block_left) {
    chip.block_left = *(uint32_t *)bytes, chip.kind = bytes[4] & 0xf;
    return;
  }
  if (chip.kind == PICTURE) {
    long sum = 0;
    for (int i = 0; i < length; i++) sum += bytes[i];
    chip.picture_sum += sum;
  }
  if ((chip.block_left -= length) || chip.kind == INSTRUCTIONS || chip.has_picture) return;
  chip.has_picture = chip.kind == PICTURE;
  chip.due = chip.started + (chip.has_picture ? read_number(port, "invoke_us", 10) / 1e6 : 0);
  if (chip.has_picture) load_answer(port);
  print(port, "events", "a", "%s %.6f %ld\n", chip.has_picture ? "invoke" : "weights", chip.started, chip.picture_sum);
}

/* Whether the chip can complete this transfer now, in which case it has. */
static bool complete(struct libusb_transfer *transfer, double submitted) {
  int *length = &transfer->actual_length;
  transfer->status = LIBUSB_TRANSFER_COMPLETED;
  bool is_caching = chip.due && !chip.has_picture; /* the driver sends the next request without waiting for this */
  if (transfer->endpoint == TO_CHIP && !is_caching) {
    take_block(transfer->dev_handle->device.port, transfer->buffer, *length = transfer->length, submitted);
    if (chip.times_out) transfer->status = LIBUSB_TRANSFER_TIMED_OUT;
  } else if (transfer->endpoint == ANSWERS && chip.answer_left) {
    *length = answer(transfer->buffer, transfer->length, chip.unsent, chip.answer_left);
    chip.unsent += *length, chip.answer_left -= *length;
  } else if (transfer->endpoint == EVENTS && chip.due && now() >= chip.due && !chip.answer_left) {
    *length = answer(transfer->buffer, transfer->length, (unsigned char[16]){[12] = FINISHED}, 16);
    chip.finished = now(), chip.started = chip.due = chip.has_picture = 0;
  } else {
    return false;
  }
  return true;
}

/* Transfers in flight, oldest first */

static struct { struct libusb_transfer *transfer; double submitted; bool cancelled; } pending[MOST_TRANSFERS];
static int pending_count;

struct libusb_transfer *libusb_alloc_transfer(int packets) { return calloc(1, sizeof(struct libusb_transfer)); }
void libusb_free_transfer(struct libusb_transfer *transfer) { free(transfer); }

int libusb_submit_transfer(struct libusb_transfer *transfer) {
  pthread_mutex_lock(&lock);
  pending[pending_count].submitted = now();
  pending[pending_count].transfer = transfer, pending[pending_count++].cancelled = false;
  pthread_cond_broadcast(&changed);
  return pthread_mutex_unlock(&lock);
}

int libusb_cancel_transfer(struct libusb_transfer *transfer) {
  pthread_mutex_lock(&lock);
  for (int i = 0; i < pending_count; i++) pending[i].cancelled |= pending[i].transfer == transfer;
  pthread_cond_broadcast(&changed);
  return pthread_mutex_unlock(&lock);
}

static struct libusb_transfer *take_finished(void) {
  for (int i = 0; i < pending_count; i++) {
    struct libusb_transfer *transfer = pending[i].transfer;
    if (pending[i].cancelled) transfer->status = LIBUSB_TRANSFER_CANCELLED;
    else if (chip.unplugged) transfer->status = LIBUSB_TRANSFER_NO_DEVICE;
    else if (chip.hung || !complete(transfer, pending[i].submitted)) continue;
    memmove(&pending[i], &pending[i + 1], (--pending_count - i) * sizeof *pending);
    return transfer;
  }
  return NULL;
}

int libusb_handle_events(libusb_context *context) {
  const double look_every_s = 0.02; /* for an unplug */
  pthread_mutex_lock(&lock);
  struct libusb_transfer *transfer = take_finished();
  if (!transfer && pending_count) chip.unplugged = !has(pending[0].transfer->dev_handle->device.port, "idVendor");
  if (!transfer && !closed) {
    double until = now() + look_every_s;
    if (chip.due > now() && chip.due < until) until = chip.due;
    else if (chip.due && !chip.answer_left && !chip.hung) until = now() + 1e-4;
    struct timespec deadline = {until, (until - (time_t)until) * 1e9};
    pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline);
  }
  pthread_mutex_unlock(&lock);
  if (transfer) {
    bool frees = transfer->flags & LIBUSB_TRANSFER_FREE_TRANSFER;
    transfer->callback(transfer);
    if (frees) free(transfer);
  }
  return 0;
}
