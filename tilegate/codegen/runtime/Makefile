# make                                 builds ./program
# make run                             runs it on inputs.bin, into outputs.bin
# make CC=... LDFLAGS=-static          cross-compiles
# make THREADS=1                       runs each pipe as a thread, with real flags
# make SANITIZE=address,undefined      or, with THREADS=1, SANITIZE=thread
# make RUNTIME=port.c                  uses another implementation of tg.h
# Run `make clean` after a change of settings.

CFLAGS ?= -O2
RUNTIME ?= main.c tiles.c elements.c floats.c arithmetic.c copies.c vector.c cube.c $(if $(THREADS),threads.c,serial.c)

MODE := $(if $(THREADS),-DTG_THREADS -pthread) $(if $(SANITIZE),-g -fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
STRICT := -std=c11 -Wall -Wextra -Wpedantic -Werror -ffp-contract=off

program: program.o kernels.o $(RUNTIME:.c=.o)
	$(CC) $(MODE) $(LDFLAGS) -o $@ $^ -lm $(LDLIBS)

%.o: %.c $(wildcard *.h)
	$(CC) $(STRICT) $(MODE) $(CPPFLAGS) $(CFLAGS) $(TUNING) -c $<

# The generated files only work out addresses, and are long. The time goes in the cube.
program.o kernels.o: TUNING = -O0
cube.o: TUNING = -O3

run: program
	./program weights.bin inputs.bin > outputs.bin

clean:
	rm -f program *.o outputs.bin

.PHONY: run clean
