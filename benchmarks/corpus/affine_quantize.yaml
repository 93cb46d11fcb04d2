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

right:
  eight elements to a thread:
    edits:
      cuda/affine_quantize.cu: {"kWidth = 16": "kWidth = 8"}
      cuda/affine_quantize.py: {"x.numel(), 16)": "x.numel(), 8)"}
  on fewer cores, with smaller tiles:
    implementation: ascend
    edits: {ascend/affine_quantize.py: {"CORES = 40": "CORES = 8", "LARGEST_TILE = 8192": "LARGEST_TILE = 2048"}}
