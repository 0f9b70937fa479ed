// Runs a shader's threads one at a time, and checks each of its accesses to memory.
//
// A shader's pointers are not real: region k starts near (k + 1) << 40. So an access
// is judged against the very buffer that its pointer came from, however far it strays.
//
// Barriers need no stack for each thread. A thread that reaches one is dropped, and is later run
// again from its start: up to that barrier its loads come from a log and its stores go nowhere.

extern "C" {
int _setjmp(void*) __attribute__((returns_twice));
void _longjmp(void*, int) __attribute__((noreturn));
void run_thread(const unsigned* positions, const long* starts);
}

// Python's `emulator.Region` and `emulator.Fault` mirror these.
struct Region { char* data; long size, kind; };
struct Fault { const char* what; long region, offset, group, lane; };

namespace {

enum Kind { INPUT, OUTPUT, SHARED };
enum Stop { WAITING = 1, FAILED };
constexpr long MAX_LANES = 1024, MAX_SHARED = 32 << 10, MAX_LOG = 16 << 10, FINISHED = -1;
constexpr long MANY = -1;

// The lane that last touched a byte of shared memory, and in which epoch. Epochs count from 1.
struct Touch { long lane, epoch; };

Region* regions;
const long* starts;
long region_count;
Fault* fault;
long jump[128];

char shared[MAX_SHARED], logs[MAX_LANES][MAX_LOG], nowhere[MAX_LOG];
Touch writes[MAX_SHARED], reads[MAX_SHARED];
long epoch, first_epoch;  // An epoch ends with its group, or at a barrier that orders memory.
long lane, phase, passed, logged, stopped_at;
bool ordered;

[[noreturn]] void fail(const char* what) {
  fault->what = what;
  _longjmp(jump, FAILED);
}

void touch_shared(long start, long size, bool is_store) {
  for (long at = start; at < start + size; ++at) {
    Touch &write = writes[at], &read = reads[at];
    const bool after_write = write.epoch == epoch && write.lane != lane;
    const bool after_read = read.epoch == epoch && read.lane != lane;
    if (after_write || (is_store && after_read)) fail("race, for want of a barrier");
    if (!is_store && write.epoch < first_epoch) fail("read of unset memory, or before a barrier");
    if (is_store) write = {lane, epoch};
    else read = {after_read ? MANY : lane, epoch};
  }
}

char* checked(long address, long size, long alignment, bool is_store) {
  const long index = ((address + (1L << 39)) >> 40) - 1;
  if (index < 0 || index >= region_count) fail("access outside every buffer");
  const Region& region = regions[index];
  const long offset = address - starts[index];
  fault->region = index;
  fault->offset = offset;
  if (offset < 0 || offset + size > region.size) {
    fail(is_store ? "write out of bounds" : "read out of bounds");
  }
  if (address % alignment) fail("misaligned access");
  if (is_store && region.kind == INPUT) fail("write to an input");
  if (region.kind == SHARED) touch_shared(region.data + offset - shared, size, is_store);
  fault->region = -1;
  return region.data + offset;
}

// Runs the current lane up to its next barrier, and notes in `stopped_at` where that is.
bool advance(const unsigned* positions) {
  passed = logged = 0;
  stopped_at = FINISHED;
  if (_setjmp(jump) == 0) run_thread(positions, starts);
  return !fault->what;
}

bool run_group(long group, long width, long lanes) {
  first_epoch = ++epoch;
  for (phase = 0;; ++phase) {
    long first_stop = FINISHED;
    for (lane = 0; lane < lanes; ++lane) {
      fault->lane = lane;
      const unsigned positions[] = {unsigned(lane), unsigned(group), unsigned(group * width + lane)};
      if (!advance(positions)) return false;
      if (lane == 0) first_stop = stopped_at;
      if (stopped_at != first_stop) {
        fault->what = "divergent barrier";
        return false;
      }
    }
    if (first_stop == FINISHED) return true;
    epoch += ordered;
  }
}

}  // namespace

extern "C" {

char* emulated_load(long address, long size, long alignment) {
  if (logged + size > MAX_LOG) fail("more loads in one thread than the emulation can log");
  char* entry = logs[lane] + logged;
  logged += size;
  if (passed == phase) __builtin_memcpy(entry, checked(address, size, alignment, false), size);
  return entry;
}

char* emulated_store(long address, long size, long alignment) {
  if (size > MAX_LOG) fail("a larger store than the emulation can replay");
  return passed == phase ? checked(address, size, alignment, true) : nowhere;
}

void emulated_barrier(int line, bool orders_shared) {
  if (passed++ < phase) return;
  stopped_at = line;
  ordered = orders_shared;
  _longjmp(jump, WAITING);
}

// As on Metal, exactly `threads` threads run, so the last group may be partial.
void launch(Region* all, const long* addresses, long count, long threads, long width, Fault* outcome) {
  regions = all;
  starts = addresses;
  region_count = count;
  fault = outcome;
  fault->region = -1;
  long used = 0;
  for (long k = 0; k < count; ++k) {
    if (regions[k].kind != SHARED) continue;
    regions[k].data = shared + used;
    used += regions[k].size;
  }
  for (long group = 0; group * width < threads; ++group) {
    const long left = threads - group * width;
    fault->group = group;
    if (!run_group(group, width, left < width ? left : width)) return;
  }
}

// Clang's checks for undefined behaviour call these.
#define REPORT(check, what) \
  void __ubsan_handle_##check##_minimal_abort() { fail(what); }
REPORT(out_of_bounds, "array index out of bounds")
REPORT(add_overflow, "signed overflow")
REPORT(sub_overflow, "signed overflow")
REPORT(mul_overflow, "signed overflow")
REPORT(negate_overflow, "signed overflow")
REPORT(divrem_overflow, "division by zero")
REPORT(shift_out_of_bounds, "shift by too many bits")

// Clang calls this to round a float to bfloat: to nearest, ties to even.
__bf16 __truncsfbf2(float x) {
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  const unsigned rounded = x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_bit_cast(__bf16, static_cast<unsigned short>(rounded >> 16));
}

}  // extern "C"
