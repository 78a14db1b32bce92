# Counts which word follows which.
my (%follows, $last);
while (<>) {
    for my $word (split) {
        $follows{$last}{$word}++;
        $last = $word;
    }
}
print scalar(keys %follows), "\n";
