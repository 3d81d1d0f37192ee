// hashloom's search kernel. Each work item tries one nonce.
__kernel void search(
    __global uint *results,  // candidates found; a spare word; their offsets
    const uint count,        // nonces in the launch
    const uint rank_limit,   // a nonce is a candidate if its rank is at most this
    __constant uint *values) // what the host worked out for this launch
{
    const uint offset = (uint)get_global_id(0);

    {{chain}}

    if (rank0 <= rank_limit && offset < count) {
        const uint found = atomic_inc(results);
        if (found < {{max_candidates}})
            results[2 + found] = offset;
    }
}
