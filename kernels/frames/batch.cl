// hashloom's batch kernel. Each work item hashes one message.
__kernel void hash_batch(
    __global const uint *messages, // each filled with zeros to a whole word
    __global uint *digests,        // {{digest_words}} words for each message
    __global const uint *table,    // the initial state, then each block's padding and tweak
    __constant uint *values,       // what the host worked out from the keys
    const uint count,              // messages
    const uint message_words,
    const uint message_start,      // words of key that come before the message
    const uint blocks)
{
    const uint item = (uint)get_global_id(0);
    if (item >= count)
        return;
    messages += item * message_words;
    {{each state_words}} uint state{{i}} = table[{{i}}];
    table += {{state_words}};

    for (uint block = 0; block < blocks; block++, table += {{block_words}} + {{tweak_words}}) {
    // Words from the message's start. Inside the key it wraps around, so it is out of range.
    const uint at = block * {{block_words}} - message_start;
    {{each block_words}} const uint word{{i}} = table[{{i}}] ^ (at + {{i}} < message_words ? messages[at + {{i}}] : 0);
    {{each tweak_words}} const uint tweak{{i}} = table[{{block_words}} + {{i}}];

    {{absorb}}

    {{each state_words}} state{{i}} = next{{i}};
    }

    {{finish}}

    {{each digest_words}} digests[item * {{digest_words}} + {{i}}] = digest{{i}};
}
