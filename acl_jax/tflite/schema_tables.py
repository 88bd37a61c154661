"""What LiteRT 2.4's `schema.fbs` declares, as far as a file is read or written here. `schema.py` looks things up."""

# The names of an enum's values, from 0 up.
ENUMS = {
    "ActivationFunctionType": "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT",
    "BuiltinOperator": """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
        EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
        LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE
        RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM
        EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE
        MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
        LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER
        GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG
        SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND
        LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
        RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N
        GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
        NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
        PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
        HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
        ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
        DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
        UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
        STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
        STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
        STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
        STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
        STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
        STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
        STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
        STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
        STABLEHLO_CASE""",
    "BuiltinOptions": """NONE Conv2DOptions DepthwiseConv2DOptions ConcatEmbeddingsOptions LSHProjectionOptions
        Pool2DOptions SVDFOptions RNNOptions FullyConnectedOptions SoftmaxOptions ConcatenationOptions AddOptions
        L2NormOptions LocalResponseNormalizationOptions LSTMOptions ResizeBilinearOptions CallOptions ReshapeOptions
        SkipGramOptions SpaceToDepthOptions EmbeddingLookupSparseOptions MulOptions PadOptions GatherOptions
        BatchToSpaceNDOptions SpaceToBatchNDOptions TransposeOptions ReducerOptions SubOptions DivOptions
        SqueezeOptions SequenceRNNOptions StridedSliceOptions ExpOptions TopKV2Options SplitOptions LogSoftmaxOptions
        CastOptions DequantizeOptions MaximumMinimumOptions ArgMaxOptions LessOptions NegOptions PadV2Options
        GreaterOptions GreaterEqualOptions LessEqualOptions SelectOptions SliceOptions TransposeConvOptions
        SparseToDenseOptions TileOptions ExpandDimsOptions EqualOptions NotEqualOptions ShapeOptions PowOptions
        ArgMinOptions FakeQuantOptions PackOptions LogicalOrOptions OneHotOptions LogicalAndOptions LogicalNotOptions
        UnpackOptions FloorDivOptions SquareOptions ZerosLikeOptions FillOptions BidirectionalSequenceLSTMOptions
        BidirectionalSequenceRNNOptions UnidirectionalSequenceLSTMOptions FloorModOptions RangeOptions
        ResizeNearestNeighborOptions LeakyReluOptions SquaredDifferenceOptions MirrorPadOptions AbsOptions
        SplitVOptions UniqueOptions ReverseV2Options AddNOptions GatherNdOptions CosOptions WhereOptions RankOptions
        ReverseSequenceOptions MatrixDiagOptions QuantizeOptions MatrixSetDiagOptions HardSwishOptions IfOptions
        WhileOptions DepthToSpaceOptions NonMaxSuppressionV4Options NonMaxSuppressionV5Options ScatterNdOptions
        SelectV2Options DensifyOptions SegmentSumOptions BatchMatMulOptions CumsumOptions CallOnceOptions
        BroadcastToOptions Rfft2dOptions Conv3DOptions HashtableOptions HashtableFindOptions HashtableImportOptions
        HashtableSizeOptions VarHandleOptions ReadVariableOptions AssignVariableOptions RandomOptions BucketizeOptions
        GeluOptions DynamicUpdateSliceOptions UnsortedSegmentProdOptions UnsortedSegmentMaxOptions
        UnsortedSegmentMinOptions UnsortedSegmentSumOptions ATan2Options SignOptions BitcastOptions BitwiseXorOptions
        RightShiftOptions""",
    "BuiltinOptions2": """NONE StablehloConcatenateOptions StablehloBroadcastInDimOptions StablehloSliceOptions
        StablehloConvolutionOptions StablehloCustomCallOptions StablehloReduceOptions StablehloScatterOptions
        StablehloCompareOptions StablehloDynamicSliceOptions StablehloPadOptions StablehloIotaOptions
        StablehloDotGeneralOptions StablehloReduceWindowOptions StablehloSortOptions StablehloWhileOptions
        StablehloGatherOptions StablehloTransposeOptions DilateOptions StablehloRngBitGeneratorOptions
        ReduceWindowOptions StableHLOCompositeOptions StablehloShiftLeftOptions StablehloCaseOptions""",
    "DimensionType": "DENSE SPARSE_CSR",
    "MirrorPadMode": "REFLECT SYMMETRIC",
    "Padding": "SAME VALID",
    "SparseIndexVector": "NONE Int32Vector Uint16Vector Uint8Vector",
    "TensorType": """FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64
        RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2""",
}

# A table's fields in order, as `name:type=default`. The type is int32 and the default 0 unless they are given. An
# offset leads to a table, a vector or a string, and options say which: `type[]` or `text`. "-" is a field that was
# withdrawn. Options that are not here have no field.
TABLES = {
    "Model": """version:uint32 operator_codes:offset subgraphs:offset description:offset buffers:offset
        metadata_buffer:offset metadata:offset signature_defs:offset external_buffer_groups:offset
        external_buffers:offset""",
    "OperatorCode": "deprecated_builtin_code:int8 custom_code:offset version=1 builtin_code",
    "SubGraph": "tensors:offset inputs:offset outputs:offset operators:offset name:offset debug_metadata_index=-1",
    "Tensor": """shape:offset type:int8 buffer:uint32 name:offset quantization:offset is_variable:bool sparsity:offset
        shape_signature:offset has_rank:bool variant_tensors:offset external_buffer:uint32""",
    "QuantizationParameters": """min:offset max:offset scale:offset zero_point:offset details_type:uint8
        details:offset quantized_dimension""",
    "SparsityParameters": "traversal_order:offset block_map:offset dim_metadata:offset",
    "DimensionMetadata": """format:int8 dense_size array_segments_type:uint8 array_segments:offset
        array_indices_type:uint8 array_indices:offset""",
    "Int32Vector": "values:offset",
    "Operator": """opcode_index:uint32 inputs:offset outputs:offset builtin_options_type:uint8 builtin_options:offset
        custom_options:offset custom_options_format:int8 mutating_variable_inputs:offset intermediates:offset
        large_custom_options_offset:uint64 large_custom_options_size:uint64 builtin_options2_type:uint8
        builtin_options2:offset debug_metadata_index=-1""",
    "Buffer": "data:offset offset:uint64 size:uint64",
    "Metadata": "name:offset buffer:uint32",
    "SignatureDef": "inputs:offset outputs:offset signature_key:offset - subgraph_index:uint32",
    "TensorMap": "name:offset tensor_index:uint32",
    "AddOptions": "fused_activation_function:int8 pot_scale_int16:bool=1",
    "ArgMaxOptions": "output_type:int8",
    "ArgMinOptions": "output_type:int8",
    "BatchMatMulOptions": "adj_x:bool adj_y:bool asymmetric_quantize_inputs:bool",
    "BidirectionalSequenceLSTMOptions": """fused_activation_function:int8 cell_clip:float32 proj_clip:float32
        merge_outputs:bool time_major:bool=1 asymmetric_quantize_inputs:bool""",
    "BidirectionalSequenceRNNOptions": """time_major:bool fused_activation_function:int8 merge_outputs:bool
        asymmetric_quantize_inputs:bool""",
    "BucketizeOptions": "boundaries:float32[]",
    "CallOnceOptions": "init_subgraph_index",
    "CallOptions": "subgraph:uint32",
    "CastOptions": "in_data_type:int8 out_data_type:int8",
    "ConcatEmbeddingsOptions": "num_channels num_columns_per_channel:int32[] embedding_dim_per_channel:int32[]",
    "ConcatenationOptions": "axis fused_activation_function:int8",
    "Conv2DOptions": """padding:int8 stride_w stride_h fused_activation_function:int8 dilation_w_factor=1
        dilation_h_factor=1 quantized_bias_type:int8""",
    "Conv3DOptions": """padding:int8 stride_d stride_w stride_h fused_activation_function:int8 dilation_d_factor=1
        dilation_w_factor=1 dilation_h_factor=1""",
    "CumsumOptions": "exclusive:bool reverse:bool",
    "DepthToSpaceOptions": "block_size",
    "DepthwiseConv2DOptions": """padding:int8 stride_w stride_h depth_multiplier fused_activation_function:int8
        dilation_w_factor=1 dilation_h_factor=1""",
    "DivOptions": "fused_activation_function:int8",
    "EmbeddingLookupSparseOptions": "combiner:int8",
    "FakeQuantOptions": "min:float32 max:float32 num_bits narrow_range:bool",
    "FullyConnectedOptions": """fused_activation_function:int8 weights_format:int8 keep_num_dims:bool
        asymmetric_quantize_inputs:bool quantized_bias_type:int8 quant_spec:uint8[]""",
    "GatherOptions": "axis batch_dims",
    "GeluOptions": "approximate:bool",
    "HashtableOptions": "table_id key_dtype:int8 value_dtype:int8",
    "IfOptions": "then_subgraph_index else_subgraph_index",
    "L2NormOptions": "fused_activation_function:int8",
    "LSHProjectionOptions": "type:int8",
    "LSTMOptions": """fused_activation_function:int8 cell_clip:float32 proj_clip:float32 kernel_type:int8
        asymmetric_quantize_inputs:bool""",
    "LeakyReluOptions": "alpha:float32",
    "LocalResponseNormalizationOptions": "radius bias:float32 alpha:float32 beta:float32",
    "MirrorPadOptions": "mode:int8",
    "MulOptions": "fused_activation_function:int8",
    "OneHotOptions": "axis",
    "PackOptions": "values_count axis",
    "Pool2DOptions": "padding:int8 stride_w stride_h filter_width filter_height fused_activation_function:int8",
    "RNNOptions": "fused_activation_function:int8 asymmetric_quantize_inputs:bool",
    "RandomOptions": "seed:int64 seed2:int64",
    "ReduceWindowOptions": "reduce_function",
    "ReducerOptions": "keep_dims:bool",
    "ReshapeOptions": "new_shape:int32[]",
    "ResizeBilinearOptions": "- - align_corners:bool half_pixel_centers:bool",
    "ResizeNearestNeighborOptions": "align_corners:bool half_pixel_centers:bool",
    "ReverseSequenceOptions": "seq_dim batch_dim",
    "SVDFOptions": "rank fused_activation_function:int8 asymmetric_quantize_inputs:bool",
    "SequenceRNNOptions": "time_major:bool fused_activation_function:int8 asymmetric_quantize_inputs:bool",
    "ShapeOptions": "out_type:int8",
    "SkipGramOptions": "ngram_size max_skip_size include_all_ngrams:bool",
    "SoftmaxOptions": "beta:float32",
    "SpaceToDepthOptions": "block_size",
    "SparseToDenseOptions": "validate_indices:bool",
    "SplitOptions": "num_splits",
    "SplitVOptions": "num_splits",
    "SqueezeOptions": "squeeze_dims:int32[]",
    "StableHLOCompositeOptions": """name:text decomposition_subgraph_index composite_attributes:uint8[]
        composite_attributes_format:int8 version""",
    "StablehloBroadcastInDimOptions": "broadcast_dimensions:int64[]",
    "StablehloCaseOptions": "branch_subgraph_indices:int32[]",
    "StablehloCompareOptions": "comparison_direction:uint32 compare_type:uint32",
    "StablehloConcatenateOptions": "dimension:int64",
    "StablehloConvolutionOptions": """window_strides:int64[] padding:int64[] lhs_dilation:int64[] rhs_dilation:int64[]
        window_reversal:bool[] input_batch_dimension:int64 input_feature_dimension:int64
        input_spatial_dimensions:int64[] kernel_input_feature_dimension:int64 kernel_output_feature_dimension:int64
        kernel_spatial_dimensions:int64[] output_batch_dimension:int64 output_feature_dimension:int64
        output_spatial_dimensions:int64[] feature_group_count:int64 batch_group_count:int64
        precision_config:uint32[]""",
    "StablehloCustomCallOptions": """call_target_name:text has_side_effect:bool backend_config:text api_version
        called_computations:int32[] custom_attributes:uint8[]""",
    "StablehloDotGeneralOptions": """lhs_batching_dimensions:int64[] rhs_batching_dimensions:int64[]
        lhs_contracting_dimensions:int64[] rhs_contracting_dimensions:int64[] precision_config:uint32[]""",
    "StablehloDynamicSliceOptions": "slice_sizes:int64[]",
    "StablehloGatherOptions": """offset_dims:int64[] collapsed_slice_dims:int64[] start_index_map:int64[]
        index_vector_dim:int64 slice_sizes:int64[] indices_are_sorted:bool""",
    "StablehloIotaOptions": "iota_dimension:int64",
    "StablehloPadOptions": "edge_padding_low:int64[] edge_padding_high:int64[] interior_padding:int64[]",
    "StablehloReduceOptions": "dimensions:int64[] body_subgraph_index",
    "StablehloReduceWindowOptions": """window_dimensions:int64[] window_strides:int64[] base_dilations:int64[]
        window_dilations:int64[] padding:int64[] body_subgraph_index""",
    "StablehloRngBitGeneratorOptions": "algorithm:int8",
    "StablehloScatterOptions": """indices_are_sorted:bool update_window_dims:int64[] inserted_window_dims:int64[]
        scatter_dims_to_operand_dims:int64[] index_vector_dim:int64 unique_indices:bool
        update_computation_subgraph_index""",
    "StablehloSliceOptions": "start_indices:int64[] limit_indices:int64[] strides:int64[]",
    "StablehloSortOptions": "dimension:int64 is_stable:bool comparator_subgraph_index",
    "StablehloTransposeOptions": "permutation:int64[]",
    "StablehloWhileOptions": "cond_subgraph_index body_subgraph_index",
    "StridedSliceOptions": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:bool",
    "SubOptions": "fused_activation_function:int8 pot_scale_int16:bool=1",
    "TransposeConvOptions": "padding:int8 stride_w stride_h fused_activation_function:int8 quantized_bias_type:int8",
    "UnidirectionalSequenceLSTMOptions": """fused_activation_function:int8 cell_clip:float32 proj_clip:float32
        time_major:bool asymmetric_quantize_inputs:bool diagonal_recurrent_tensors:bool""",
    "UniqueOptions": "idx_out_type:int8=2",
    "UnpackOptions": "num axis",
    "VarHandleOptions": "container:text shared_name:text",
    "WhileOptions": "cond_subgraph_index body_subgraph_index",
}
