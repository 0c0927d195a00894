-- Mark a job as removed, unless it is an account or a living node's config names it.
-- Args: kind, name.  Result: `retired`.

if args.kind == 'source' and call('HEXISTS', K.ACCOUNTS, args.name) == 1 then
  return {retired = false}
end
for _, node in ipairs(running_nodes()) do
  if cjson.decode(call('HGET', K.NODES, node))[args.kind][args.name] then
    return {retired = false}
  end
end
retire(args.kind, args.name)
call('HINCRBY', K.STORE, 'routes_revision', 1)
return {retired = true}
