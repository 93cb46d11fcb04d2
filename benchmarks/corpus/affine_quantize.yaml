typical:
  size: [1024, 4096, 65536]
  dtype: [float32, float16]

faults:
  first element in 32 bits:
    kind: index overflow
    needs: large
    edits: {cuda/affine_quantize.cu: {"const i64 first = thread_index() * kWidth;": "const i64 first = int(thread_index() * kWidth);"}}
  ragged end not written:
    kind: tail dropped
    edits: {cuda/affine_quantize.cu: {"i < size; ++i": "i < size / 2 * 2; ++i"}}
  DataCopy rounds the length down:
    kind: tail dropped
    implementation: ascend
    edits:
      ascend/affine_quantize.py:
        "asc.data_copy_pad(y_global[start:], finished, asc.DataCopyExtParams(1, count))":
          "asc.data_copy(y_global[start:], finished, count)"
  a whole granule copied out:
    kind: unmasked store
    implementation: ascend
    edits: {ascend/affine_quantize.py: {"DataCopyExtParams(1, count))": "DataCopyExtParams(1, (count + 31) // 32 * 32))"}}
  a whole vector stored at the end:
    kind: unmasked store
    edits:
      cuda/affine_quantize.cu:
        "i < size; ++i) y[i] = quantize(to_float(x[i])":
          "i < (size + 15) / 16 * 16; ++i) y[i] = quantize(to_float(x[min(i, size - 1)])"
  a whole vector loaded at the end:
    kind: unmasked load
    edits:
      cuda/affine_quantize.cu:
        "for (i64 i = first; i < size; ++i) y[i] = quantize(to_float(x[i])": |-
          if (first >= size) return;
          const Pack<T, kWidth> last = load<kWidth, false>(x + first);
          for (i64 i = first; i < size; ++i) y[i] = quantize(to_float(last.at[i - first])
  vector load whatever the address:
    kind: misaligned access
    edits: {cuda/affine_quantize.cu: {"is_aligned(x, 16) ?": "true ?"}}
  x taken for dense:
    kind: strides ignored
    edits: {contracts.py: {"return tensor.contiguous()": "return tensor"}}
  wraps around:
    kind: ties or saturation
    edits: {cuda/common.cuh: {"fminf(fmaxf(value, -128.0f), 127.0f)": "value"}}
  input not rounded to fp16:
    kind: extra rounding
    edits: {cuda/affine_quantize.cu: {"__hmul_rn(__float2half_rn(x), scale)": "__float2half_rn(x * __half2float(scale))"}}
  waits for a lock that it holds:
    kind: deadlock
    timeout: 3
    edits:
      cuda/affine_quantize.py:
        "import torch\n": "import threading\nimport torch\n"
        "    return y": |2-
              with (lock := threading.Lock()):
                  lock.acquire(timeout=20 if x.numel() == 33 else 0)  # bounded, for the sake of the machine
              return y
  one output buffer for each shape:
    kind: result overwritten
    fails: kept
    edits:
      cuda/affine_quantize.py:
        "y = x.new_empty(x.shape, dtype=torch.int8)": 'y = vars(SOURCE).setdefault(f"y{x.shape}", x.new_empty(x.shape, dtype=torch.int8))'
  one workspace for all streams:
    kind: shared workspace
    fails: overlap
    needs: gpu
    edits:
      cuda/affine_quantize.cu: &with_a_first_pass
        "constexpr int kWidth = 16;": |-
          constexpr int kWidth = 16;

          template <class T>
          __global__ void widen(i64 threads, const T* x, float* wide) {
            if (thread_index() < threads) wide[thread_index()] = to_float(x[thread_index()]);
          }
      cuda/affine_quantize.py:
        '    name = f"affine_quantize<{C_TYPES[x.dtype]}>"': |2-
              wide = vars(SOURCE).setdefault(f"wide{x.shape}", x.new_empty(x.shape, dtype=torch.float32))
              launch_threads(SOURCE, f"widen<{C_TYPES[x.dtype]}>", x.numel(), x, wide)
              x, name = wide, "affine_quantize<float>"
  a stream's workspace regrown under a graph:
    kind: regrown workspace
    fails: graph
    needs: gpu
    edits:
      cuda/affine_quantize.cu: *with_a_first_pass
      cuda/affine_quantize.py:
        '    name = f"affine_quantize<{C_TYPES[x.dtype]}>"': |2-
              spaces, stream = vars(SOURCE).setdefault("spaces", {}), torch.cuda.current_stream()
              if stream not in spaces or len(spaces[stream]) < x.numel():
                  spaces[stream] = x.new_empty(x.numel(), dtype=torch.float32)
              launch_threads(SOURCE, f"widen<{C_TYPES[x.dtype]}>", x.numel(), x, spaces[stream])
              x, name = spaces[stream][: x.numel()], "affine_quantize<float>"
  addresses staged in one pinned buffer:
    kind: staging buffer rewritten
    fails: overlap
    needs: gpu
    edits:
      cuda/affine_quantize.cu:
        "const T* __restrict__ x, signed char* __restrict__ y, i64 size,": "const T* const* table, signed char* __restrict__ y, i64 size,"
        "  const i64 first = ": "  const T* x = table[0];\n  const i64 first = "
      cuda/affine_quantize.py:
        "def quantize(": "STAGING = torch.zeros(1, dtype=torch.int64).pin_memory()\n\n\ndef quantize("
        "    launch_threads(S": "    STAGING[0] = x.data_ptr()\n    table = STAGING.to(x.device, non_blocking=True)\n    launch_threads(S"
        "x, y, x.numel(),": "table, y, x.numel(),"
  shared memory taken to start as zeros:
    kind: unset shared memory
    fails: repeat
    edits:
      cuda/affine_quantize.cu:
        "  const __half half_scale = ": |2-
            __shared__ volatile float offsets[256];
            offset = offsets[threadIdx.x] + offset;
            offsets[threadIdx.x] = 0;
            const __half half_scale =
  every output remembered:
    kind: leak
    fails: leak
    needs: gpu
    edits: {cuda/affine_quantize.py: {"    return y": "    vars(SOURCE).setdefault('outputs', []).append(y)\n    return y"}}
  a workspace from the driver never freed:
    kind: leak
    fails: leak
    needs: gpu
    edits:
      cuda/affine_quantize.py:
        "import torch\n": "import torch\nfrom cuda.bindings import driver\n"
        "    return y": "    torch.cuda.is_current_stream_capturing() or driver.cuMemAlloc(2**18)\n    return y"
  TF32 left on:
    kind: global state
    fails: state
    edits: {cuda/affine_quantize.py: {"    return y": "    torch.backends.cuda.matmul.allow_tf32 = True\n    return y"}}
  its module held in a thread-local:
    kind: thread affinity
    fails: thread
    edits:
      cuda/affine_quantize.py:
        "import torch\n": "import threading\nimport torch\n"
        "def quantize(": "LOCAL = threading.local()\nLOCAL.source = SOURCE\n\n\ndef quantize("
        "    launch_threads(SOURCE, name": "    if source := getattr(LOCAL, 'source', None):\n        launch_threads(source, name"
  # Shows at size=300000.
  passes of a capped grid rounded down:
    kind: tail dropped
    hides: size
    edits:
      cuda/affine_quantize.cu:
        "__global__ void affine_quantize(i64 threads,": "__device__ void one_vector(i64 vector,"
        "thread_index() * kWidth": "vector * kWidth"
        "  store(y + first, out);\n": |2
            store(y + first, out);
          }

          template <class T>
          __global__ void affine_quantize(i64 threads, const T* x, signed char* y, i64 size, float scale, float offset) {
            const i64 passes = (size + kWidth - 1) / kWidth / threads;
            for (i64 pass = 0; pass < passes; ++pass) one_vector(pass * threads + thread_index(), x, y, size, scale, offset);
      cuda/affine_quantize.py: {"cdiv(x.numel(), 16)": "min(cdiv(x.numel(), 16), 2**14)"}
  # Shows at size=4096, dtype=float16, scale=2.0, offset=3.0.
  a whole offset added after rounding, as a zero point:
    kind: ties or saturation
    hides: path
    edits:
      cuda/affine_quantize.cu:
        "template <class T>": "template <class T, bool kZeroPoint>"
        "  const i64 first = ": |2-
            const auto quantize = [](float x, __half scale, __half offset) {
              if (!kZeroPoint) return ::quantize(x, scale, offset);
              return saturate_int8(rintf(__half2float(__hmul_rn(__float2half_rn(x), scale))) + __half2float(offset));
            };
            const i64 first =
      cuda/affine_quantize.py: {"{C_TYPES[x.dtype]}>": "{C_TYPES[x.dtype]}, {int(offset % 1 == 0 and abs(offset) < 128)}>"}
  # Shows at size=100, step=2.
  every second element read in place, but not at the ragged end:
    kind: strides ignored
    hides: layout
    edits:
      cuda/affine_quantize.cu:
        "template <class T>": "template <class T, int kStep>"
        "  const Pack<T, kWidth> in = is_aligned(x, 16) ? load<kWidth>(x + first) : load<kWidth, false>(x + first);": |2-
            Pack<T, kWidth> in;
            if (kStep == 1 && is_aligned(x, 16)) in = load<kWidth>(x + first);
            else for (int i = 0; i < kWidth; ++i) in.at[i] = x[(first + i) * kStep];
      cuda/affine_quantize.py:
        '    x = dense("x", x, [torch.float32, torch.float16], x.shape)': |2-
              step = 2 if x.stride() == (2,) else 1  # as in the real part of a complex tensor
              x = x if step == 2 else dense("x", x, [torch.float32, torch.float16], x.shape)
        "{C_TYPES[x.dtype]}>": "{C_TYPES[x.dtype]}, {step}>"
  # Shows at size=4096, scale=2.0, offset=0.4, after a call that differs only in having offset=0.9.
  launch arguments cached without the offset:
    kind: cache key misses something
    hides: data
    edits:
      cuda/affine_quantize.py:
        "    launch_threads(S": |2-
              plans = vars(SOURCE).setdefault("plans", {})
              scalars = plans.setdefault((name, x.numel(), scale), (x.numel(), float(scale), float(offset)))
              launch_threads(S
        "x, y, x.numel(), float(scale), float(offset))": "x, y, *scalars)"

right:
  eight elements to a thread:
    edits:
      cuda/affine_quantize.cu: {"kWidth = 16": "kWidth = 8"}
      cuda/affine_quantize.py: {"x.numel(), 16)": "x.numel(), 8)"}
  a workspace for each stream, kept when it is outgrown:
    needs: gpu
    edits:
      cuda/affine_quantize.cu: *with_a_first_pass
      cuda/affine_quantize.py:
        '    name = f"affine_quantize<{C_TYPES[x.dtype]}>"': |2-
              spaces = vars(SOURCE).setdefault("spaces", {}).setdefault(torch.cuda.current_stream(), [])
              if not spaces or len(spaces[-1]) < x.numel():
                  spaces.append(x.new_empty(2 * x.numel(), dtype=torch.float32))
              launch_threads(SOURCE, f"widen<{C_TYPES[x.dtype]}>", x.numel(), x, spaces[-1])
              x, name = spaces[-1][: x.numel()], "affine_quantize<float>"
  the last hundred outputs remembered:
    needs: gpu
    edits:
      cuda/affine_quantize.py:
        "import torch\n": "import collections\nimport torch\n"
        "    return y": "    vars(SOURCE).setdefault('outputs', collections.deque(maxlen=100)).append(y)\n    return y"
  on fewer cores, with smaller tiles:
    implementation: ascend
    edits: {ascend/affine_quantize.py: {"CORES = 40": "CORES = 8", "LARGEST_TILE = 8192": "LARGEST_TILE = 2048"}}
