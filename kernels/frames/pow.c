/*
 * A proof of work in portable C99, printed by `hashloom emit --target c`. It also compiles as C++,
 * and calls no library. Print it again rather than edit it.
 *
 * The header has {{header_bytes}} bytes, and the digest {{digest_bytes}}. Each stage hashes the output of the one before:
 *
 *   {{stage_names}}
 *
 * {{rule}}
 *
 * {{key}}
 */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads the {{header_bytes}} bytes of a header, and writes all {{digest_bytes}} of its digest. Any thread may call it. */
void hashloom_pow(const uint8_t *header, uint8_t *digest);

/* Returns 1 if this build gives the digests that hashloom gave, and otherwise 0. */
int hashloom_pow_selftest(void);

#ifdef __cplusplus
}
#endif

/* The hashes' own arithmetic. */

{{functions}}

/*
 * The stages. Words are little-endian, whatever the machine is. A table holds the first state, and
 * then a row for each block: its constant words, such as padding, and a tweak that tells its place.
 */

{{tables}}

#define TWEAK_WORDS {{tweak_words}}

struct hashloom_stage {
    /* From a state and a row to the next state. */
    void (*compress)(const uint32_t *in, uint32_t *out);
    /* From the last state to the digest. */
    void (*finish)(const uint32_t *in, uint32_t *out);
    const uint32_t *table;
    size_t state_words, block_words, blocks;
    /* The input's first byte within the blocks. */
    size_t input_start;
    size_t input_bytes, digest_bytes;
};

static const struct hashloom_stage stages[] = {
    {{stages}}
};

/* `output` is written last, so it may be the same as `input`. */
static void run_stage(const struct hashloom_stage *stage, const uint8_t *input, uint8_t *output)
{
    /* A function that hashes share may read past the row, and has to find zeros there. */
    uint32_t in[{{most_words}}] = {0}, out[{{most_words}}] = {0};
    uint32_t *const block = in + stage->state_words;
    const uint32_t *next = stage->table;
    size_t place = 0, number, i;

    for (i = 0; i < stage->state_words; i++) {
        in[i] = *next++;
    }
    for (number = 0; number < stage->blocks; number++) {
        for (i = 0; i < stage->block_words + TWEAK_WORDS; i++) {
            block[i] = *next++;
        }
        for (i = 0; i < 4 * stage->block_words; i++, place++) {
            if (place >= stage->input_start && place - stage->input_start < stage->input_bytes) {
                block[i / 4] ^= (uint32_t)input[place - stage->input_start] << 8 * (i % 4);
            }
        }
        stage->compress(in, out);
        for (i = 0; i < stage->state_words; i++) {
            in[i] = out[i];
        }
    }
    stage->finish(in, out);
    for (i = 0; i < stage->digest_bytes; i++) {
        output[i] = (uint8_t)(out[i / 4] >> 8 * (i % 4));
    }
}

/* Runs the stages from `start` up to `end`. */
static void run_stages(size_t start, size_t end, const uint8_t *input, uint8_t *output)
{
    uint8_t between[{{most_digest_bytes}}] = {0};
    size_t i;

    for (i = start; i < end; i++) {
        run_stage(&stages[i], i == start ? input : between, i + 1 == end ? output : between);
    }
}

{{entry}}

/* Byte i of each header is first + i * step, modulo 256. */
static const struct hashloom_answer {
    uint8_t first, step, digest[{{digest_bytes}}];
} known_answers[] = {
    {{known_answers}}
};

int hashloom_pow_selftest(void)
{
    uint8_t header[{{header_bytes}}], digest[{{digest_bytes}}];
    size_t number, i;

    for (number = 0; number < sizeof known_answers / sizeof known_answers[0]; number++) {
        const struct hashloom_answer *const answer = &known_answers[number];

        for (i = 0; i < sizeof header; i++) {
            header[i] = (uint8_t)(answer->first + i * answer->step);
        }
        hashloom_pow(header, digest);
        for (i = 0; i < sizeof digest; i++) {
            if (digest[i] != answer->digest[i]) {
                return 0;
            }
        }
    }
    return 1;
}
