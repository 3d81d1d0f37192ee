// hashloom's batch kernel. Each work item hashes one message.
{{tables}}

__kernel void hash_batch(
    __global const uint *messages, // each filled with zeros to a whole word
    __global uint *digests,        // {{digest_words}} words for each message
    __global const uint *rows,     // a state, then each block's constant words and tweak
    __constant uint *values,       // what the host worked out from the keys
    const uint count,              // messages
    const uint message_words,
    const uint message_start,      // words of the blocks that come before the message
    const uint blocks)
{
    const uint item = (uint)get_global_id(0);
    if (item >= count)
        return;
    messages += item * message_words;
    {{each state_words}} uint state{{i}} = rows[{{i}}];
    rows += {{state_words}};

    for (uint block = 0; block < blocks; block++, rows += {{row_words}}) {
    // Words from the message's start. Before that it wraps around, so it is out of range.
    // A block reads from one word before its own, in case a prefix has shifted the message.
    const uint at = block * {{block_words}} - message_start - 1;
    {{each read_words}} const uint word{{i}} = at + {{i}} < message_words ? messages[at + {{i}}] : 0;
    {{each row_words}} const uint known{{i}} = rows[{{i}}];

    {{absorb}}

    {{each state_words}} state{{i}} = next{{i}};
    }

    {{finish}}

    {{each digest_words}} digests[item * {{digest_words}} + {{i}}] = digest{{i}};
}
