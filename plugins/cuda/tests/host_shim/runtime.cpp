// Runs a grid on the host, and stands in for the four cuBLAS functions that the device calls.
#undef _FORTIFY_SOURCE  // It refuses a jump to another stack.
#include <setjmp.h>
#include <ucontext.h>

#include <vector>

struct Index { unsigned x; };
using Thread = void (*)(char**);

namespace {

constexpr unsigned MOST_THREADS = 256;

// Each thread of a block is a fiber, which gives way at a barrier and at its end.
struct Fiber {
  jmp_buf place;
  bool started, finished;
  alignas(16) char stack[1 << 17];
} fibers[MOST_THREADS], *current;
jmp_buf scheduler;
Thread function;
char** arguments;

void give_way() {
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    function(arguments);
    current->finished = true;
    give_way();
  }
}

void resume(Fiber& fiber) {
  current = &fiber;
  if (_setjmp(scheduler)) return;
  if (fiber.started) _longjmp(fiber.place, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_size = sizeof fiber.stack};
  makecontext(&context, fiber_main, 0);
  fiber.started = true;
  setcontext(&context);
}

struct Handle { void *stream, *workspace; };

struct Gemm {
  int transa, transb, m, n, k;
  const void *a, *b;
  void* c;
  long long lda, ldb, ldc, stride_a, stride_b, stride_c;
  int batch;
  bool is_double;
};

// As BLAS defines it: element (i, j) of a stored matrix is at i + j * ld.
template <class T> void multiply(const Gemm& g) {
  for (int z = 0; z < g.batch; z++) {
    const T *a = (const T*)g.a + z * g.stride_a, *b = (const T*)g.b + z * g.stride_b;
    for (int j = 0; j < g.n; j++) {
      std::vector<T> column(g.m);
      for (int l = 0; l < g.k; l++) {
        const T factor = g.transb ? b[j + l * g.ldb] : b[l + j * g.ldb];
        for (int i = 0; i < g.m; i++) column[i] += (g.transa ? a[l + i * g.lda] : a[i + l * g.lda]) * factor;
      }
      for (int i = 0; i < g.m; i++) ((T*)g.c)[z * g.stride_c + i + j * g.ldc] = column[i];
    }
  }
}

}  // namespace

extern "C" {

Index blockIdx, threadIdx;
void (*enqueue_gemm)(void* stream, Gemm* gemm, int compute_type);

void __syncthreads() { give_way(); }

// Blocks and threads run forwards or backwards, so a kernel that depends on their order gives wrong numbers.
// Returns false if some threads of a block ended while others were at a barrier.
bool launch(Thread thread, char** given, unsigned blocks, unsigned threads, bool synchronizes, bool backwards) {
  function = thread, arguments = given;
  for (unsigned b = 0; b < blocks; b++) {
    blockIdx.x = backwards ? blocks - 1 - b : b;
    for (unsigned finished = 0; finished < threads;) {
      for (unsigned t = 0; t < threads; t++) {
        threadIdx.x = backwards ? threads - 1 - t : t;
        Fiber& fiber = fibers[threadIdx.x];
        fiber.finished = !synchronizes;
        synchronizes ? resume(fiber) : thread(given);
        finished += fiber.finished;
      }
      if (finished && finished < threads) {
        for (Fiber& fiber : fibers) fiber.started = false;
        return false;
      }
    }
  }
  return true;
}

void run_gemm(Gemm* gemm) { gemm->is_double ? multiply<double>(*gemm) : multiply<float>(*gemm); }

int cublasCreate_v2(Handle** handle) { return *handle = new Handle(), 0; }
int cublasSetStream_v2(Handle* handle, void* stream) { return *handle = {stream, nullptr}, 0; }

int cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t) {
  return handle->workspace = workspace, (size_t)workspace % 256 ? 7 : 0;
}

int cublasGemmStridedBatchedEx(Handle* handle, int transa, int transb, int m, int n, int k, const void* alpha,
                               const void* a, int a_type, int lda, long long stride_a, const void* b, int b_type,
                               int ldb, long long stride_b, const void* beta, void* c, int c_type, int ldc,
                               long long stride_c, int batch, int compute_type, int algorithm) {
  const bool is_double = a_type == 1;
  const bool types = a_type == b_type && a_type == c_type &&
                     (is_double ? compute_type == 70 : a_type == 0 && (compute_type == 68 || compute_type == 77));
  const bool factors = is_double ? *(double*)alpha == 1 && *(double*)beta == 0 : *(float*)alpha == 1 && *(float*)beta == 0;
  const bool leading = lda >= (transa ? k : m) && ldb >= (transb ? n : k) && ldc >= m;
  if (!(types && factors && leading && handle->workspace && algorithm == -1)) return 7;  // CUBLAS_STATUS_INVALID_VALUE
  enqueue_gemm(handle->stream,
               new Gemm{transa, transb, m, n, k, a, b, c, lda, ldb, ldc, stride_a, stride_b, stride_c, batch, is_double},
               compute_type);
  return 0;
}
}
