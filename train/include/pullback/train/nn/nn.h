#pragma once

/// \file
/// Includes the modules, their functional forms, and what goes with them.

#include "pullback/train/nn/activations.h"
#include "pullback/train/nn/adaptive_softmax.h"
#include "pullback/train/nn/any_module.h"
#include "pullback/train/nn/attention.h"
#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/conv.h"
#include "pullback/train/nn/data_parallel.h"
#include "pullback/train/nn/dropout.h"
#include "pullback/train/nn/embedding.h"
#include "pullback/train/nn/functional_call.h"
#include "pullback/train/nn/init.h"
#include "pullback/train/nn/linear.h"
#include "pullback/train/nn/losses.h"
#include "pullback/train/nn/module.h"
#include "pullback/train/nn/normalization.h"
#include "pullback/train/nn/packed_sequence.h"
#include "pullback/train/nn/pooling.h"
#include "pullback/train/nn/recurrent.h"
#include "pullback/train/nn/reports.h"
#include "pullback/train/nn/spatial.h"
#include "pullback/train/nn/transformer.h"
#include "pullback/train/nn/utils.h"
#include "pullback/train/nn/weight_norm.h"
