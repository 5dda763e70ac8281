/* The commands of the `reel` program. argv[0] is the command's own name. */
#ifndef REEL_APPS_REEL_COMMANDS_H
#define REEL_APPS_REEL_COMMANDS_H

int bench_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int explain_main(int argc, char **argv);

#endif
