// y[m, n] = fp32(S[m, n]) * ((token_norms[m] * row_norms[n]) * scale) + bias[n], rounded once to T.
// S[m, n] is the int32 sum over k of activation_code * weight_code.
//
// A byte holds two 4-bit indices into a table of 16 int8 codes, the even one in its low nibble.
// Activations are [rows, k / 2]. Weights are [columns, k / 2], or [k / 2, columns] when k-major.
// k is a positive multiple of 64 below 131072, so that S cannot overflow. Packed data may start
// at any address. bias may be null.
//
// A block computes kRows rows by 32 columns. It decodes its activations into shared memory once
// per tile of k; each weight is decoded in registers, and used for every row.
#include "common.cuh"

constexpr int kWarps = 8, kColumns = 32;
constexpr int kChunkBytes = 16;  // one vector load: 32 indices

struct Codebook {
  unsigned words[4];

  __device__ explicit Codebook(const u8* codes) {
    for (int i = 0; i < 4; ++i)
      words[i] = codes[4 * i] | codes[4 * i + 1] << 8 | codes[4 * i + 2] << 16 | unsigned(codes[4 * i + 3]) << 24;
  }

  // A byte permute selects among 8 bytes, so look in both halves and let bit 3 choose.
  __device__ __forceinline__ int lookup(unsigned low_bits, unsigned choice) const {
    return __byte_perm(__byte_perm(words[0], words[1], low_bits), __byte_perm(words[2], words[3], low_bits), choice);
  }

  // The codes of 16 indices.
  __device__ __forceinline__ int4 decode(unsigned first, unsigned second) const {
    const unsigned a = first & 0x77777777, choose_a = (first >> 1 & 0x44444444) | 0x32103210;
    const unsigned b = second & 0x77777777, choose_b = (second >> 1 & 0x44444444) | 0x32103210;
    return make_int4(lookup(a, choose_a), lookup(a >> 16, choose_a >> 16), lookup(b, choose_b),
                     lookup(b >> 16, choose_b >> 16));
  }
};

__device__ __forceinline__ unsigned gather_word(const u8* bytes, i64 step) {
  return bytes[0] | bytes[step] << 8 | bytes[2 * step] << 16 | unsigned(bytes[3 * step]) << 24;
}

// 16 packed bytes that lie `step` apart.
__device__ __forceinline__ uint4 load_chunk(const u8* bytes, i64 step) {
  if (step == 1 && is_aligned(bytes, 16)) return __ldg(reinterpret_cast<const uint4*>(bytes));
  return make_uint4(gather_word(bytes, step), gather_word(bytes + 4 * step, step),
                    gather_word(bytes + 8 * step, step), gather_word(bytes + 12 * step, step));
}

__device__ __forceinline__ int dot(int4 a, int4 b, int sum) {
  return __dp4a(a.w, b.w, __dp4a(a.z, b.z, __dp4a(a.y, b.y, __dp4a(a.x, b.x, sum))));
}

template <class T, int kRows, bool kKMajor>
__global__ void __launch_bounds__(kWarps * 32)
    w4a4_matmul(const u8* __restrict__ activations, const u8* __restrict__ weights,
                const float* __restrict__ token_norms, const __nv_bfloat16* __restrict__ row_norms,
                const u8* __restrict__ activation_codes, const u8* __restrict__ weight_codes,
                const T* __restrict__ bias, T* __restrict__ y, i64 rows, i64 columns, int k,
                float activation_scale, float weight_scale) {
  constexpr int kTileChunks = kRows == 1 ? 256 : 128;  // at most 32 KiB of decoded activations
  constexpr int kParts = kKMajor ? kWarps : 32;        // threads that share a column
  __shared__ union {
    int4 tile[kRows][2][kTileChunks];  // a chunk's halves are apart, so that neighbouring lanes read neighbours
    int parts[kRows][kColumns][kParts + 1];
  } shared;
  auto& tile = shared.tile;

  const i64 row_blocks = (rows + kRows - 1) / kRows;
  const i64 first_row = blockIdx.x % row_blocks * kRows, first_column = blockIdx.x / row_blocks * kColumns;
  const int row_bytes = k / 2, chunks = row_bytes / kChunkBytes;
  const Codebook activation_book(activation_codes), weight_book(weight_codes);

  // Lanes follow whichever axis is contiguous in the weights, so that their loads coalesce.
  constexpr int kOwned = kKMajor ? 1 : kColumns / kWarps;  // columns of one thread
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int own_column = kKMajor ? lane : warp * kOwned;
  const int own_chunk = kKMajor ? warp : lane;

  int sums[kRows][kOwned] = {};
  for (int start = 0; start < chunks; start += kTileChunks) {
    const int count = min(kTileChunks, chunks - start);
    if (start > 0) __syncthreads();  // the last tile is still being read
    for (int i = threadIdx.x; i < kRows * count; i += kWarps * 32) {
      const int row = i / count, chunk = i % count;
      // Rows and columns past the end repeat the last one, and are not stored.
      const i64 m = min(first_row + row, rows - 1);
      const uint4 packed = load_chunk(activations + m * row_bytes + (start + chunk) * kChunkBytes, 1);
      tile[row][0][chunk] = activation_book.decode(packed.x, packed.y);
      tile[row][1][chunk] = activation_book.decode(packed.z, packed.w);
    }
    __syncthreads();

#pragma unroll 2
    for (int chunk = own_chunk; chunk < count; chunk += kParts) {
      const i64 byte = (start + chunk) * kChunkBytes;
      uint4 packed[kOwned];
#pragma unroll
      for (int c = 0; c < kOwned; ++c) {
        const i64 n = min(first_column + own_column + c, columns - 1);
        packed[c] = kKMajor ? load_chunk(weights + byte * columns + n, columns)
                            : load_chunk(weights + n * row_bytes + byte, 1);
      }
#pragma unroll
      for (int c = 0; c < kOwned; ++c) {
        const int4 low = weight_book.decode(packed[c].x, packed[c].y);
        const int4 high = weight_book.decode(packed[c].z, packed[c].w);
#pragma unroll
        for (int row = 0; row < kRows; ++row)
          sums[row][c] = dot(tile[row][1][chunk], high, dot(tile[row][0][chunk], low, sums[row][c]));
      }
    }
  }

  __syncthreads();  // the parts take the tile's place
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int c = 0; c < kOwned; ++c) shared.parts[row][own_column + c][own_chunk] = sums[row][c];
  }
  __syncthreads();

  const i64 m = first_row + warp, n = first_column + lane;
  if (warp < kRows && m < rows && n < columns) {
    const float scale = (token_norms[m] * to_float(row_norms[n])) * (activation_scale * weight_scale);
    int total = 0;
    for (int part = 0; part < kParts; ++part) total += shared.parts[warp][lane][part];
    const float sum = __int2float_rn(total);
    y[m * columns + n] = from_float<T>(bias ? fmaf(sum, scale, to_float(bias[n])) : sum * scale);
  }
}
