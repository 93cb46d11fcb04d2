typical:
  height, width, padded_height, padded_width, patch_size:
    - [32, 32, 32, 32, 8]
    - [64, 64, 64, 64, 16]
    - [112, 112, 112, 112, 14]

faults:
  batch on grid z:
    kind: axis on grid y or z
    edits:
      cuda/patchify.cu: {"i64 index = thread_index();": "i64 index = thread_index() + blockIdx.z * threads;", "index >= threads": "thread_index() >= threads"}
      cuda/patchify.py:
        'launch_threads(SOURCE, f"patchify<{side}>", out.numel() // side**2,':
          'if out.numel(): SOURCE.launch(f"patchify<{side}>", (out[0].numel() // 256 + 1, 1, len(out)), 256, out[0].numel() // side**2,'
  pad rows are zero:
    kind: output padding left dirty
    edits: {cuda/patchify.cu: {"= fmaf(tile[row]": "= y + row >= height ? 0 : fmaf(tile[row]"}}
  pad rows read, then multiplied by zero:
    kind: padding leaks
    edits:
      cuda/patchify.cu:
        "y + row < height && x + i < width ? source[row * width + i]":
          "y + row <= height && x + i < width ? (y + row < height) * source[row * width + i]"
  a whole block stored at the end:
    kind: unmasked store
    implementation: triton
    edits: {triton/patchify.py: {"mask=live)": "mask=index < (count + 3) // 4 * 4)"}}
  row pitch assumed aligned:
    kind: misaligned access
    edits:
      cuda/patchify.cu:
        # Through __ldg, since the compiler would split a plain vector load into harmless ones.
        "  Pack<float, kSide> tile[kSide];": |2-
            Pack<float, kSide> tile[kSide];
            if constexpr (kSide == 4) {
              if (is_aligned(image, 16) && y + 4 <= height && x + 4 <= width) {
                for (int row = 0; row < 4; ++row) {
                  const float4 v = __ldg(reinterpret_cast<const float4*>(source + row * width));
                  const float s = scale[channel], b = bias[channel];
                  store(target + row * patch, Pack<float, 4>{fmaf(v.x, s, b), fmaf(v.y, s, b), fmaf(v.z, s, b), fmaf(v.w, s, b)});
                }
                return;
              }
            }
  image taken for dense:
    kind: strides ignored
    implementation: triton
    edits: {triton/patchify.py: {"(*inputs, out, count": "(image, *inputs[1:], out, count"}}
  an empty batch is reshaped with -1:
    kind: zero rows
    edits: {cuda/patchify.py: {"return out": "return out.view(len(out), -1, *out.shape[2:])"}}
  the tuned configuration drops the tail:
    kind: autotuning hides a gap
    edits:
      cuda/patchify.py:
        "    launch_threads(S": |2-
              threads = out.numel() // side**2
              if vars(SOURCE).get("tuned") != (out.shape, image.data_ptr() % 16):
                  SOURCE.tuned = out.shape, image.data_ptr() % 16
                  launch_threads(SOURCE, f"patchify<{side}>", threads, *inputs, out, *sizes)
              launch_threads(S
        "out.numel() // side**2, *inputs": "threads // 8 * 8, *inputs"
  scale and bias cached by shape and address:
    kind: cache key misses something
    edits:
      cuda/patchify.py:
        "    side = ": |2-
              if vars(SOURCE).get("key") != (key := (image.shape, image.data_ptr())):
                  SOURCE.key, SOURCE.constants = key, [constant.clone() for constant in inputs[1:]]
              inputs[1:] = SOURCE.constants
              side =
  scale rounded to TF32:
    kind: extra rounding
    edits: {cuda/patchify.cu: {"scale[channel], bias": "__uint_as_float(__float_as_uint(scale[channel]) + 0x1000 & ~0x1FFF), bias"}}
  # Shows at channels=40, height=16, width=16, padded_height=16, padded_width=16, patch_size=8.
  one warp stages the constants of up to 64 channels:
    kind: tail dropped
    hides: size
    edits:
      cuda/patchify.cu:
        "  i64 index = thread_index();": |2-
            __shared__ float staged[2][64];
            if (channels <= 64) {
              if (threadIdx.x < 32 && threadIdx.x < channels)
                staged[0][threadIdx.x] = scale[threadIdx.x], staged[1][threadIdx.x] = bias[threadIdx.x];
              __syncthreads();
            }
            const float *scales = channels <= 64 ? staged[0] : scale, *biases = channels <= 64 ? staged[1] : bias;
            i64 index = thread_index();
        "scale[channel], bias[channel]": "scales[channel], biases[channel]"
  # Shows at height=32, width=27, padded_height=32, padded_width=32, patch_size=16.
  the route without masks chosen by the height alone:
    kind: unmasked load
    hides: path
    implementation: triton
    edits:
      triton/patchify.py:
        "    BLOCK: tl.constexpr,\n": "    BLOCK: tl.constexpr,\n    WHOLE: tl.constexpr,\n"
        "inside = live & (x < width) & (y < height)": "inside = live if WHOLE else live & (x < width) & (y < height)"
        "patch_size, BLOCK)": "patch_size, BLOCK, patch_size % 16 == 0 and image.shape[2] == padded_height)"
  # Shows at batch=3, channels=3, height=16, width=16, patch_size=8, with strides of [1024, 256, 16, 1] for the image.
  a batch taken for dense if its first image is:
    kind: strides ignored
    hides: layout
    edits:
      cuda/patchify.py:
        "    side = ": |2-
              if image[:1].is_contiguous():
                  inputs[0] = image
              side =
  # Shows at height=16, width=16, padded_height=16, padded_width=16, patch_size=8, darkest=-128, brightest=127.
  negative pixels taken for padding:
    kind: sentinel in the data
    hides: data
    implementation: triton
    edits:
      triton/patchify.py:
        "other=0.0)": "other=-1.0)"
        "pixel * tl.load(scale + channel)": "tl.where(pixel < 0, 0.0, pixel) * tl.load(scale + channel)"

right:
  product and sum not contracted:
    edits: {cuda/patchify.cu: {"fmaf(tile[row].at[i], scale[channel], bias[channel])": "tile[row].at[i] * scale[channel] + bias[channel]"}}
  blocks of twice the size:
    implementation: triton
    edits: {triton/patchify.py: {"BLOCK = 2048": "BLOCK = 4096"}}
