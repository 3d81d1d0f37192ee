// hashloom's search kernel for {{name}}. Each work item tries one nonce.
{{tables}}

__kernel void search(
    __global uint *results,  // candidates found; a spare word; their offsets
    __global uint *digests,  // what passes hand on: for each 32 nonces, 16 rows of a word each
    const uint start,        // the offset of this slice's first nonce in the launch
    const uint count,        // nonces in the slice
    const uint rank_limit,   // a nonce is a candidate if its rank is at most this
    __constant uint *values) // what the host worked out for this slice
{
    const uint offset = (uint)get_global_id(0);
    {{if has_tables}} __local uint table[sizeof entries / sizeof entries[0]];
    {{if has_tables}} for (uint i = get_local_id(0); i < sizeof table / sizeof table[0]; i += get_local_size(0))
    {{if has_tables}}     table[i] = entries[i];
    {{if has_tables}} barrier(CLK_LOCAL_MEM_FENCE);
    {{if has_digests}} if (offset >= count)
    {{if has_digests}}     return;
    {{if has_digests}} digests += offset / 32 * 512 + offset % 32;
    {{each read_words}} const uint in{{i}} = digests[32 * {{i}}];

    {{chain}}

    {{each written_words}} digests[32 * {{i}}] = out{{i}};
    {{if ranks}} if (out0 <= rank_limit && offset < count) {
    {{if ranks}}     const uint found = atomic_inc(results);
    {{if ranks}}     if (found < {{max_candidates}})
    {{if ranks}}         results[2 + found] = start + offset;
    {{if ranks}} }
}
