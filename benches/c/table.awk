# Makes a Markdown table from lines of: pair, side ("stock" or "drop-in"), call, calls a second.

function median(values, count,    i, j, held) {
  for (i = 2; i <= count; i++)
    for (j = i; j > 1 && values[j - 1] > values[j]; j--) {
      held = values[j]; values[j] = values[j - 1]; values[j - 1] = held
    }
  return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

{ rate[$1, $2, $3] = $4; pairs = $1 }
!($3 in known) { known[$3]; calls[++rows] = $3 }

END {
  printf "\nA C program with and without the drop-in: 2 ranks, 64 B, thousands of calls a second, "
  printf "medians of %d pairs.\n\n", pairs
  print "| Call | Stock | Drop-in | Ratio | Range of ratios |\n|---|--:|--:|--:|--:|"
  for (row = 1; row <= rows; row++) {
    for (pair = 1; pair <= pairs; pair++) {
      stock[pair] = rate[pair, "stock", calls[row]] / 1000
      ours[pair] = rate[pair, "drop-in", calls[row]] / 1000
      ratios[pair] = ours[pair] / stock[pair]
    }
    # This leaves them sorted.
    ratio = median(ratios, pairs)
    printf "| `%s` | %.0f | %.0f | %.2f× | %.2f to %.2f |\n", calls[row],
      median(stock, pairs), median(ours, pairs), ratio, ratios[1], ratios[pairs]
  }
}
