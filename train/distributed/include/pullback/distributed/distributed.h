#pragma once

/// \file
/// Includes all of libpullback_distributed, for training in several processes.

#include "pullback/distributed/batch_norm.h"
#include "pullback/distributed/checkpoint.h"
#include "pullback/distributed/data_parallel.h"
#include "pullback/distributed/process_group.h"
#include "pullback/distributed/samplers.h"
