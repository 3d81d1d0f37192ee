/*
 * Runs the printed C: its self-test, and then each header on standard input, whose digest goes to
 * standard output. The buffers have their exact sizes and odd addresses, for the sanitizers.
 * usage: digests HEADER_BYTES DIGEST_BYTES
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void hashloom_pow(const uint8_t *header, uint8_t *digest);
int hashloom_pow_selftest(void);

int main(int count, char **arguments)
{
    if (count != 3 || !hashloom_pow_selftest()) {
        return 3;
    }
    const size_t header_bytes = strtoul(arguments[1], NULL, 10);
    const size_t digest_bytes = strtoul(arguments[2], NULL, 10);
    uint8_t *const header = malloc(1 + header_bytes), *const digest = malloc(1 + digest_bytes);
    while (fread(header + 1, header_bytes, 1, stdin) == 1) {
        hashloom_pow(header + 1, digest + 1);
        fwrite(digest + 1, digest_bytes, 1, stdout);
    }
    free(header);
    free(digest);
    return 0;
}
