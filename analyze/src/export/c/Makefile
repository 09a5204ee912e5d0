# `make && ./repro` runs the test on the first device; `./repro --list` shows the others.

CFLAGS = -std=c99 -Wall -Wextra -pedantic

ifeq ($(shell uname),Darwin)
LDLIBS = -framework OpenCL
else
LDLIBS = -lOpenCL
endif

repro: main.c repro.h
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ main.c $(LDLIBS)

clean:
	rm -f repro

.PHONY: clean
