// Write, or compare, many regions of memory in one launch. blockIdx.y chooses the region.

typedef unsigned long long u64;

// Bytes that should equal those at `source`, or all be `byte` if that is null. fused.py packs these.
struct Region {
  unsigned char* start;
  u64 size;
  const unsigned char* source;
  u64 byte;
};

struct Regions {
  Region at[48];
};

// Of this thread's words between two offsets: writes them, or gives the bits in which they differ.
template <bool compare, class Word>
__device__ u64 visit(const Region region, u64 from, u64 to) {
  const u64 thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
  const Word repeated = Word(region.byte * 0x0101010101010101ull);
  u64 differing = 0;
  for (u64 at = from + thread * sizeof(Word); at < to; at += threads * sizeof(Word)) {
    const Word due = region.source ? *reinterpret_cast<const Word*>(region.source + at) : repeated;
    Word& word = *reinterpret_cast<Word*>(region.start + at);
    if (compare) {
      differing |= word ^ due;
    } else {
      word = due;
    }
  }
  return differing;
}

// In whole words where the region and its source are aligned alike, and in bytes elsewhere.
template <bool compare>
__global__ void fused(const Regions regions, int* differs) {
  const Region region = regions.at[blockIdx.y];
  const u64 address = reinterpret_cast<u64>(region.start);
  const bool alike = !region.source || (address - reinterpret_cast<u64>(region.source)) % 8 == 0;
  const u64 head = alike ? min(-address % 8, region.size) : region.size;
  const u64 tail = head + (region.size - head) / 8 * 8;
  const u64 differing = visit<compare, unsigned char>(region, 0, head) | visit<compare, u64>(region, head, tail) |
                        visit<compare, unsigned char>(region, tail, region.size);
  if (differing) *differs = 1;
}
