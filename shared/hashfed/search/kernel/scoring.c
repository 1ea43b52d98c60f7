/* Scores of a leaf's codes and bounds on a node's children, for each kind of processor.
 *
 * Let the axes be the columns q_k of Q, and let d_k be the Hamming distance from a code b to q_k.
 *
 * Weighted queries. Write the weights as w = Qa + r, for any whole numbers a. Since q_k . b = L - 2 d_k,
 *
 *     w . b  <=  sum_k a_k (L - 2 d_k) + sum_i |r_i|,
 *
 * and the box gives the d_k that makes each term greatest. Floats only choose a, so the bound is exact.
 *
 * Hamming queries. By the triangle inequality, the query is no nearer to b than its own distance to an
 * axis is to d_k.
 *
 * Neither bound assumes that the codes were trained, or that the axes are orthogonal. Those only make the
 * boxes small.
 */
#include "kernel.h"

INLINE void prepare_bounds(Probe *probe, const Axes *axes, const int16_t *weights) {
    const int bits = axes->bits, count = axes->count;
    float nearest[MOST_AXES] = {0}, total = 0;
    int32_t rest[MOST_WORDS * 32];
    for (int bit = 0; bit < bits; bit++) {
        rest[bit] = weights[bit];
        for (int k = 0; k < count; k++) nearest[k] += weights[bit] * axes->inverse[bit * count + k];
    }
    for (int k = 0; k < count; k++) total += __builtin_fabsf(nearest[k]) + 1;
    probe->base = probe->terms = 0;
    /* Where the sums could pass 32 bits, a stays zero. */
    for (int k = 0; k < count && total * bits < 1 << 28; k++) {
        const int32_t a = (int32_t)(nearest[k] + (nearest[k] < 0 ? -0.5f : 0.5f));
        if (!a) continue;
        for (int bit = 0; bit < bits; bit++) rest[bit] -= a * axes->signs[k * bits + bit];
        probe->base += a * bits;
        probe->factors[probe->terms] = -2 * a * (1 << axes->shift);
        probe->rows[probe->terms++] = FAN * (a > 0 ? k : count + k);
    }
    for (int bit = 0; bit < bits; bit++) probe->base += abs(rest[bit]);
}

INLINE void weighted_bounds(const Probe *probe, const uint8_t *box, int32_t *restrict bounds) {
    for (int i = 0; i < FAN; i++) bounds[i] = probe->base;
    for (int term = 0; term < probe->terms; term++) {
        const uint8_t *row = box + probe->rows[term];
        for (int i = 0; i < FAN; i++) bounds[i] += probe->factors[term] * row[i];
    }
}

INLINE uint32_t reaching(const int32_t *scores, int32_t least) {
    uint32_t mask = 0;
    for (int i = 0; i < FAN; i++) mask |= (uint32_t)(scores[i] >= least) << i;
    return mask;
}

static void prepare_plain(Probe *probe, const Axes *axes, const int16_t *weights) {
    prepare_bounds(probe, axes, weights);
}

static uint32_t bound_weighted_plain(const Probe *p, const uint8_t *box, int32_t least, int32_t *restrict out) {
    weighted_bounds(p, box, out);
    return reaching(out, least);
}

static uint32_t bound_hamming_plain(const Probe *p, const uint8_t *box, int32_t least, int32_t *restrict out) {
    int16_t steps[FAN] = {0};
    for (int k = 0; k < p->axes; k++)
        for (int i = 0; i < FAN; i++) {
            const int16_t below = box[k * FAN + i] - p->up[k], above = p->down[k] - box[(p->axes + k) * FAN + i];
            steps[i] = MAX(steps[i], MAX(below, above));
        }
    for (int i = 0; i < FAN; i++) out[i] = p->bits - (steps[i] << (p->shift + 1));
    return reaching(out, least);
}

static uint32_t score_weighted_plain(const Probe *p, const uint32_t *leaf, int32_t least, int32_t *restrict out) {
    memset(out, 0, FAN * sizeof *out);
    for (const int32_t *t = p->tables; t < p->tables + 1024 * p->words; t += 1024, leaf += FAN)
        for (int i = 0; i < FAN; i++) {
            const uint32_t x = leaf[i];
            out[i] += t[x & 255] + t[256 + (x >> 8 & 255)] + t[512 + (x >> 16 & 255)] + t[768 + (x >> 24)];
        }
    return reaching(out, least);
}

static uint32_t score_hamming_plain(const Probe *p, const uint32_t *leaf, int32_t least, int32_t *restrict out) {
    for (int i = 0; i < FAN; i++) out[i] = p->bits;
    for (int word = 0; word < p->words; word++, leaf += FAN)
        for (int i = 0; i < FAN; i++) out[i] -= 2 * __builtin_popcount(leaf[i] ^ p->code[word]);
    return reaching(out, least);
}

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx2,popcnt,avx512f,avx512vpopcntdq")))
#define LOAD(at) _mm256_loadu_si256((const __m256i *)(at))

AVX2 INLINE uint32_t stored_avx2(const __m256i *scores, int32_t least, int32_t *out) {
    uint32_t mask = 0;
    for (int v = 0; v < 4; v++) {
        const __m256i reached = _mm256_cmpgt_epi32(scores[v], _mm256_set1_epi32(least - 1));
        mask |= (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(reached)) << 8 * v;
        _mm256_storeu_si256((__m256i *)out + v, scores[v]);
    }
    return mask;
}

AVX2 static void prepare_avx2(Probe *probe, const Axes *axes, const int16_t *weights) {
    prepare_bounds(probe, axes, weights);
}

AVX2 INLINE __m256i widened(const uint8_t *eight) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)eight));
}

AVX2 static uint32_t bound_weighted_avx2(const Probe *p, const uint8_t *box, int32_t least, int32_t *restrict out) {
    __m256i sums[4];
    for (int v = 0; v < 4; v++) sums[v] = _mm256_set1_epi32(p->base);
    for (int term = 0; term < p->terms; term++) {
        const __m256i factor = _mm256_set1_epi32(p->factors[term]);
        for (int v = 0; v < 4; v++)
            sums[v] = _mm256_add_epi32(sums[v], _mm256_mullo_epi32(factor, widened(box + p->rows[term] + 8 * v)));
    }
    return stored_avx2(sums, least, out);
}

AVX2 static uint32_t bound_hamming_avx2(const Probe *p, const uint8_t *box, int32_t least, int32_t *restrict out) {
    __m256i most = _mm256_setzero_si256(), bounds[4];
    for (int k = 0; k < p->axes; k++) {
        const __m256i below = _mm256_subs_epu8(LOAD(box + k * FAN), _mm256_set1_epi8(p->up[k]));
        const __m256i above = _mm256_subs_epu8(_mm256_set1_epi8(p->down[k]), LOAD(box + (p->axes + k) * FAN));
        most = _mm256_max_epu8(most, _mm256_max_epu8(below, above));
    }
    uint8_t steps[FAN];
    _mm256_storeu_si256((__m256i *)steps, most);
    for (int v = 0; v < 4; v++)
        bounds[v] = _mm256_sub_epi32(_mm256_set1_epi32(p->bits), _mm256_slli_epi32(widened(steps + 8 * v), p->shift + 1));
    return stored_avx2(bounds, least, out);
}

/* A permutation looks up the lowest three bits of each lane in a table of eight scores. */
AVX2 static uint32_t score_weighted_avx2(const Probe *p, const uint32_t *leaf, int32_t least, int32_t *restrict out) {
    __m256i sums[4] = {0};
    const int32_t *table = p->tables;
    for (int word = 0; word < p->words; word++, leaf += FAN) {
        __m256i x[4] = {LOAD(leaf), LOAD(leaf + 8), LOAD(leaf + 16), LOAD(leaf + 24)};
        for (int bit = 0; bit < 32; bit += 3, table += 8)
            for (int v = 0; v < 4; v++) {
                sums[v] = _mm256_add_epi32(sums[v], _mm256_permutevar8x32_epi32(LOAD(table), x[v]));
                x[v] = _mm256_srli_epi32(x[v], 3);
            }
    }
    return stored_avx2(sums, least, out);
}

/* AVX2 has no popcount, so each half of a byte is looked up. A byte's sum over 32 words could reach 256. */
AVX2 static uint32_t score_hamming_avx2(const Probe *p, const uint32_t *leaf, int32_t least, int32_t *restrict out) {
    const __m256i half = _mm256_set1_epi8(15);
    const __m256i ones = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    __m256i sums[4] = {0};
    for (int word = 0; word < p->words; word++, leaf += FAN)
        for (int v = 0; v < 4; v++) {
            const __m256i x = _mm256_xor_si256(LOAD(leaf + 8 * v), _mm256_set1_epi32(p->code[word]));
            const __m256i low = _mm256_shuffle_epi8(ones, _mm256_and_si256(x, half));
            const __m256i high = _mm256_shuffle_epi8(ones, _mm256_and_si256(_mm256_srli_epi32(x, 4), half));
            sums[v] = _mm256_add_epi16(sums[v], _mm256_maddubs_epi16(_mm256_add_epi8(low, high), _mm256_set1_epi8(2)));
        }
    for (int v = 0; v < 4; v++)
        sums[v] = _mm256_sub_epi32(_mm256_set1_epi32(p->bits), _mm256_madd_epi16(sums[v], _mm256_set1_epi16(1)));
    return stored_avx2(sums, least, out);
}

AVX512 INLINE uint32_t stored_avx512(const __m512i *scores, int32_t least, int32_t *out) {
    uint32_t mask = 0;
    for (int v = 0; v < 2; v++) {
        mask |= (uint32_t)_mm512_cmpge_epi32_mask(scores[v], _mm512_set1_epi32(least)) << 16 * v;
        _mm512_storeu_si512(out + 16 * v, scores[v]);
    }
    return mask;
}

AVX512 static uint32_t score_weighted_avx512(const Probe *p, const uint32_t *leaf, int32_t least, int32_t *restrict out) {
    __m512i sums[2] = {0};
    const int32_t *table = p->tables;
    for (int word = 0; word < p->words; word++, leaf += FAN) {
        __m512i x[2] = {_mm512_loadu_si512(leaf), _mm512_loadu_si512(leaf + 16)};
        for (int bit = 0; bit < 32; bit += 4, table += 16)
            for (int v = 0; v < 2; v++) {
                sums[v] = _mm512_add_epi32(sums[v], _mm512_permutexvar_epi32(x[v], _mm512_loadu_si512(table)));
                x[v] = _mm512_srli_epi32(x[v], 4);
            }
    }
    return stored_avx512(sums, least, out);
}

AVX512 static uint32_t score_hamming_avx512(const Probe *p, const uint32_t *leaf, int32_t least, int32_t *restrict out) {
    __m512i sums[2] = {0};
    for (int word = 0; word < p->words; word++, leaf += FAN)
        for (int v = 0; v < 2; v++) {
            const __m512i x = _mm512_xor_si512(_mm512_loadu_si512(leaf + 16 * v), _mm512_set1_epi32(p->code[word]));
            sums[v] = _mm512_add_epi32(sums[v], _mm512_popcnt_epi32(x));
        }
    for (int v = 0; v < 2; v++) sums[v] = _mm512_sub_epi32(_mm512_set1_epi32(p->bits), _mm512_slli_epi32(sums[v], 1));
    return stored_avx512(sums, least, out);
}
#endif

const Instructions INSTRUCTIONS[] = {
    {8, prepare_plain, {bound_weighted_plain, bound_hamming_plain}, {score_weighted_plain, score_hamming_plain}},
#ifdef __x86_64__
    {3, prepare_avx2, {bound_weighted_avx2, bound_hamming_avx2}, {score_weighted_avx2, score_hamming_avx2}},
    {4, prepare_avx2, {bound_weighted_avx2, bound_hamming_avx2}, {score_weighted_avx512, score_hamming_avx512}},
#endif
};

/* The last entry of INSTRUCTIONS that this processor runs, and whose registers the system saves. */
EXPORT int64_t best_instructions(void) {
#ifdef __x86_64__
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE) || !(c & bit_POPCNT)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2) || (saved & 0x06) != 0x06) return 0;
    return (b & bit_AVX512F) && (c & bit_AVX512VPOPCNTDQ) && (saved & 0xE0) == 0xE0 ? 2 : 1;
#else
    return 0;
#endif
}
