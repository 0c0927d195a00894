-- Take events that are past their time to live out of a pull sink's queue.
-- Args: sink, refs.

for _, ref in ipairs(args.refs) do expire(args.sink, ref) end
