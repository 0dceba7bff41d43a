# Makes a Markdown table from lines of: pair, side ("c" or "rust"), nanoseconds, checksum, case.

# The value that has this share of the others below it.
function quantile(values, share,    i, j, below) {
  for (i = 1; i <= pairs; i++) {
    below = 0
    for (j = 1; j <= pairs; j++) below += values[j] < values[i] || (values[j] == values[i] && j < i)
    if (below == int(share * (pairs - 1) + 0.5)) return values[i]
  }
}

{ name = $0; sub(/^[^ ]+ [^ ]+ [^ ]+ [^ ]+ /, "", name); time[$1, $2, name] = $3; pairs = $1 }
!(name in checksum) { checksum[name] = $4 ""; names[++rows] = name }
checksum[name] != $4 "" { print name ": the programs moved different data" >"/dev/stderr"; failed = 1 }

END {
  if (failed || !rows || NR != 2 * pairs * rows) exit 1
  printf "\nTyped windows beside C: nanoseconds a call, medians of %d pairs of runs.\n\n", pairs
  print "| Call | C | Rust | Ratio | Middle half of the ratios |\n|---|--:|--:|--:|--:|"
  for (row = 1; row <= rows; row++) {
    for (pair = 1; pair <= pairs; pair++) {
      c[pair] = time[pair, "c", names[row]]
      rust[pair] = time[pair, "rust", names[row]]
      ratios[pair] = rust[pair] / c[pair]
    }
    printf "| %s | %.1f | %.1f | %.2f | %.2f to %.2f |\n", names[row], quantile(c, 0.5),
      quantile(rust, 0.5), quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75)
  }
}
