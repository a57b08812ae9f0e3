#pragma once

// Most programs include this out of habit, and some for <fstream>.
#include <fstream>

#include "torch/torch.h"
