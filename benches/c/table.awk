# Makes a Markdown table from lines of: round, side, case, rate, and "wrong" if the output was. The
# variable `sides` lists the columns. Ratios are to the faster stock library, by their
# medians, and are taken within a round. A line of round, side, "wrong" and a case marks that too.

function median(values, count,    i, j, held) {
  for (i = 2; i <= count; i++)
    for (j = i; j > 1 && values[j - 1] > values[j]; j--) {
      held = values[j]; values[j] = values[j - 1]; values[j - 1] = held
    }
  return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

function digits(number) { return sprintf(number < 1000 ? "%.3g" : "%.0f", number) }

function median_rate(of, name,    round, rates) {
  for (round = 1; round <= rounds; round++) rates[round] = rate[round, of, name]
  return median(rates, rounds)
}

$3 == "wrong" { note[$2, $4] = ", **wrong**"; next }
{ rate[$1, $2, $3] = $4; rounds = $1 }
$5 == "wrong" { note[$2, $3] = ", **wrong**" }
!($3 in known) { known[$3]; cases[++rows] = $3 }

END {
  columns = split(sides, side)
  printf "| Case |"
  for (column = 1; column <= columns; column++) { printf " %s |", side[column]; rule = rule "--:|" }
  print "\n|---|" rule
  for (row = 1; row <= rows; row++) {
    printf "| %s |", cases[row]
    peer = side[1]
    if (side[2] == "romio" && median_rate("romio", cases[row]) > median_rate(peer, cases[row])) peer = "romio"
    for (column = 1; column <= columns; column++) {
      for (round = 1; round <= rounds; round++)
        ratios[round] = rate[round, side[column], cases[row]] / rate[round, peer, cases[row]]
      printf " %s", digits(median_rate(side[column], cases[row]))
      if (side[column] !~ /stock|romio/) printf " (%s×)", digits(median(ratios, rounds))
      printf "%s |", note[side[column], cases[row]]
    }
    print ""
  }
}
