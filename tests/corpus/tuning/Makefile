# Builds the programs and their inputs.

all: heat particles walk jacobi Index.class table.csv genome.fa archive

CXXFLAGS = -O2

heat: heat.f90
	gfortran -O2 -o $@ $<

jacobi: jacobi.c
	mpicc -O2 -o $@ $<

Index.class: Index.java
	javac $<

table.csv genome.fa archive &: inputs.py
	python3 $<
