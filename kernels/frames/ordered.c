/* Where each choice's stages start: for when it comes first, and for when it comes later. */
static const size_t starts[2][17] = {
    {{starts}}
};

void hashloom_pow(const uint8_t *header, uint8_t *digest)
{
    uint8_t between[{{most_digest_bytes}}] = {0}, order[16];
    const uint8_t *hash = header + {{field_start}};
    size_t i;

    {{if is_by_time}} /* The last two stages hash the time, without its low 7 bits. */
    {{if is_by_time}} for (i = 0; i < 4; i++) {
    {{if is_by_time}}     between[i] = (uint8_t)(hash[i] & (i == 0 ? 0x80 : 0xff));
    {{if is_by_time}} }
    {{if is_by_time}} run_stages(starts[1][16], starts[1][16] + 2, between, between);
    {{if is_by_time}} hash = between;
    /* The hash's digits are its bytes 7 down to 0, high half first. */
    for (i = 0; i < 16; i++) {
        order[i] = (uint8_t)(hash[7 - i / 2] >> (i % 2 == 0 ? 4 : 0) & 15);
    }
    {{if is_shuffled}} /* For each digit, the choice at that place moves to the front. */
    {{if is_shuffled}} for (i = 0; i < 16; i++) {
    {{if is_shuffled}}     between[i] = order[i];
    {{if is_shuffled}}     order[i] = (uint8_t)i;
    {{if is_shuffled}} }
    {{if is_shuffled}} for (i = 0; i < 16; i++) {
    {{if is_shuffled}}     const uint8_t moved = order[between[i]];
    {{if is_shuffled}}     size_t place;
    {{if is_shuffled}}     for (place = between[i]; place > 0; place--) {
    {{if is_shuffled}}         order[place] = order[place - 1];
    {{if is_shuffled}}     }
    {{if is_shuffled}}     order[0] = moved;
    {{if is_shuffled}} }
    for (i = 0; i < 16; i++) {
        const size_t *const start = &starts[i > 0][order[i]];

        run_stages(start[0], start[1], i == 0 ? header : between, i == 15 ? digest : between);
    }
}
