/* The part of a resident scan's kernel that is generated. */
#pragma once

#include "inductor/launch/writer.h"
#include "inductor/scan/cell.h"

/* Passes the scan's operands and results, and prints `struct values` and the functions over it that
 * scan_resident.cuh lists. A thread has `lanes` neighbouring columns of each piece. */
void print_cell(writer *code, const cell *body, int lanes);
