// Jacobi sweeps over a ring of cells that is split among ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    long cells = 32000000 / ranks;
    double *now = calloc(cells + 2, sizeof *now), *next = calloc(cells + 2, sizeof *next);
    for (long i = 1; i <= cells; i++) now[i] = i % 7;
    for (int sweep = 0; sweep < 4; sweep++) {
        MPI_Sendrecv(now + 1, 1, MPI_DOUBLE, left, 0, now + cells + 1, 1, MPI_DOUBLE, right, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(now + cells, 1, MPI_DOUBLE, right, 0, now, 1, MPI_DOUBLE, left, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (long i = 1; i <= cells; i++) next[i] = (now[i - 1] + now[i + 1]) / 2;
        double *old = now;
        now = next;
        next = old;
    }
    printf("%f\n", now[1]);
    return MPI_Finalize();
}
