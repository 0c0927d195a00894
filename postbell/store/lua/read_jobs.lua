-- Read many jobs in one call.
-- Args: kind, names, fields.
-- Result: `jobs`, by name: the fields that are set, and for a sink its `dead` and `failed` counts.

local jobs = {}
for _, name in ipairs(args.names) do
  local job = {}
  for i, value in ipairs(call('HMGET', job_key(args.kind, name), unpack(args.fields))) do
    job[args.fields[i]] = value or nil
  end
  if args.kind == 'sink' then
    job.dead, job.failed = call('ZCARD', K.DEAD .. name), call('HLEN', K.FAILURES .. name)
  end
  jobs[name] = job
end
return {jobs = jobs}
