/* The commands of the `reel` program. argv[0] is the command's own name. */
#pragma once

int bench_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int explain_main(int argc, char **argv);
int save_main(int argc, char **argv);
