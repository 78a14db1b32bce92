// Fills the score and traceback tables of many alignments.
#include <stdio.h>
#include <stdlib.h>

enum { PAIRS = 100, BASES = 1000 };

int main(void) {
    int (*score)[BASES][BASES] = calloc(PAIRS, sizeof *score);
    char (*from_above)[BASES][BASES] = calloc(PAIRS, sizeof *from_above);
    long total = 0;
#pragma omp parallel for reduction(+ : total)
    for (int pair = 0; pair < PAIRS; pair++) {
        for (int i = 1; i < BASES; i++)
            for (int j = 1; j < BASES; j++) {
                int above = score[pair][i - 1][j], left = score[pair][i][j - 1];
                from_above[pair][i][j] = above > left;
                score[pair][i][j] = (above > left ? above : left) + (i * j % 4 == pair % 4);
            }
        total += score[pair][BASES - 1][BASES - 1] + from_above[pair][BASES / 2][BASES / 2];
    }
    printf("%ld\n", total);
}
