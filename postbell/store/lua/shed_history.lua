-- Drop the oldest quarter of the history, whatever the limits say.
-- Args: most.  Result: `trimmed`.

local quarter = math.ceil(call('ZCARD', K.HISTORY) / 4)
return {trimmed = trim_history(math.min(quarter, args.most), 0)}
