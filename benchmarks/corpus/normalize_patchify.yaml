faults:
  batch on grid z:
    kind: axis on grid y or z
    edits:
      cuda/patchify.cu: {"i64 index = thread_index();": "i64 index = thread_index() + blockIdx.z * threads;", "index >= threads": "thread_index() >= threads"}
      cuda/patchify.py:
        'launch_threads(SOURCE, f"patchify<{width}>", out.numel() // width,':
          'if out.numel(): SOURCE.launch(f"patchify<{width}>", (out[0].numel() // 256 + 1, 1, len(out)), 256, out[0].numel() // width,'
  pad rows are zero:
    kind: output padding left dirty
    edits: {cuda/patchify.cu: {"= fmaf(pack.at[i], scale": "= y >= height ? 0 : fmaf(pack.at[i], scale"}}
  pad rows read, then multiplied by zero:
    kind: padding leaks
    edits:
      cuda/patchify.cu:
        "  } else if (y < height) {": |2-
            } else if (y == height && x + kWidth <= width) {
              pack.at[0] = 0 * image[source];
            } else if (y < height) {
  a whole block stored at the end:
    kind: unmasked store
    implementation: triton
    edits: {triton/patchify.py: {"mask=live)": "mask=index < (count + 3) // 4 * 4)"}}
  row pitch assumed aligned:
    kind: misaligned access
    edits:
      cuda/patchify.cu:
        "load_unaligned<kWidth>(image + source)":
          "is_aligned(image, 16) ? load<kWidth>(image + source) : load_unaligned<kWidth>(image + source)"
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
              threads = out.numel() // width
              if vars(SOURCE).get("tuned") != (out.shape, image.data_ptr() % 16):
                  SOURCE.tuned = out.shape, image.data_ptr() % 16
                  launch_threads(SOURCE, f"patchify<{width}>", threads, *inputs, out, *sizes)
              launch_threads(S
        "out.numel() // width, *inputs": "threads // 8 * 8, *inputs"
  scale and bias cached by shape and address:
    kind: cache key misses something
    edits:
      cuda/patchify.py:
        "    width = ": |2-
              if vars(SOURCE).get("key") != (key := (image.shape, image.data_ptr())):
                  SOURCE.key, SOURCE.constants = key, [constant.clone() for constant in inputs[1:]]
              inputs[1:] = SOURCE.constants
              width = 
  scale rounded to TF32:
    kind: extra rounding
    edits: {cuda/patchify.cu: {"scale[channel], bias": "__uint_as_float(__float_as_uint(scale[channel]) + 0x1000 & ~0x1FFF), bias"}}

right:
  product and sum not contracted:
    edits: {cuda/patchify.cu: {"fmaf(pack.at[i], scale[channel], bias[channel])": "pack.at[i] * scale[channel] + bias[channel]"}}
  blocks of twice the size:
    implementation: triton
    edits: {triton/patchify.py: {"BLOCK = 2048": "BLOCK = 4096"}}
