// The multilevel model for one gene, given the hyperparameters. A unit is one cell type in one study.
//
// Centred study effects diverge where counts are few, and non-centred ones crawl where they are many. Here each
// location is a standardised deviation from the Gaussian posterior it would have if each unit were a normal
// observation, given the current study SDs and overdispersions. That moves between the two forms unit by unit.
// It is only a change of variables: the density is exact.
data {
  int n_samples;
  int n_units;
  int n_types;
  int n_shared;                                  // the studies, or 0 if no effect is shared
  vector[n_samples] count;                       // in bursts, which need not be whole
  vector[n_samples] log_size_factor;             // per burst
  array[n_samples] int sample_unit;
  array[n_units] int unit_type;
  array[n_units] int unit_study;                 // 0 if no effect is shared
  vector[n_shared] study_scale;                  // s
  vector[n_units] own_loading;                   // sqrt(1 - r), or 0 for a type in one study
  vector[n_units] stray_variance;                // the same for all units of a type
  vector[n_units] type_dispersion;               // kappa

  real overdispersion_intercept;
  real overdispersion_slope;
  real overdispersion_sd;
  real abundance_location;
  vector[n_types] abundance_scale;               // wider where the gene comes in bursts
  real abundance_shape;
  real study_sd_shape;
  real study_sd_rate;
  real study_correlation;
}
transformed data {
  int n_locations = n_types + n_shared;
  vector[n_units] n = zeros_vector(n_units);
  vector[n_units] total = zeros_vector(n_units);
  vector[n_units] depth = zeros_vector(n_units);
  for (s in 1:n_samples) {
    n[sample_unit[s]] += 1;
    total[sample_unit[s]] += count[s];
    depth[sample_unit[s]] += exp(log_size_factor[s]);
  }
  // Each type's average shared effect, with weights 1 / s^2, per sigma.
  vector[n_types] total_say = zeros_vector(n_types);
  matrix[n_types, n_shared] share = rep_matrix(0, n_types, n_shared);
  if (n_shared > 0) {
    for (i in 1:n_units) total_say[unit_type[i]] += inv_square(study_scale[unit_study[i]]);
    for (i in 1:n_units) share[unit_type[i], unit_study[i]] = inv(study_scale[unit_study[i]] * total_say[unit_type[i]]);
  }
  vector[n_units] stray_sd = sqrt(stray_variance);
  vector[n_units] observed = log((total + 0.1) ./ depth);
  vector[n_units] intercept = overdispersion_intercept + type_dispersion;
  vector[n_units] trend = intercept + overdispersion_slope * observed;
  real lean = sqrt(2 / pi()) * abundance_shape / hypot(1, abundance_shape);
  vector[n_types] prior_mean = abundance_location + abundance_scale * lean;
  vector[n_types] prior_precision = inv(square(abundance_scale) * (1 - square(lean)));
}
parameters {
  vector<lower=0>[n_types] study_sd;
  real<lower=0> shared_scale;                    // rho_0
  vector[n_locations] raw_location;
  vector[n_units] raw_abundance;
  vector[n_units] raw_overdispersion;
}
transformed parameters {
  vector[n_types] alpha;
  vector[n_shared] shared_effect;                // u, in its SDs
  vector[n_units] abundance;
  vector[n_units] own_term;                      // the type's own study effect plus stray counts
  vector[n_units] log_overdispersion;
  real log_density;                              // of alpha and the study effects, with the Jacobian
  {
    vector[n_units] information = total ./ (1 + total ./ n .* exp(trend + overdispersion_sd * raw_overdispersion));
    real sigma = sqrt(study_correlation) * shared_scale;
    vector[n_shared] shared_sd = sigma * study_scale;
    vector[n_units] own_sd = hypot(own_loading .* study_sd[unit_type], stray_sd + 1e-9);  // no kink at 0
    vector[n_units] damping = inv(1 + information .* square(own_sd));
    vector[n_units] weight = information .* damping;

    // The prior holds for alpha plus the average shared effect of the type's studies: to_seen * locations.
    matrix[n_types, n_locations] to_seen = append_col(identity_matrix(n_types), sigma * share);
    matrix[n_locations, n_locations] precision
      = add_diag(crossprod(diag_pre_multiply(sqrt(prior_precision), to_seen)),
                 append_row(zeros_vector(n_types), ones_vector(n_shared)));
    vector[n_locations] shift = to_seen' * (prior_precision .* prior_mean);
    for (i in 1:n_units) {
      int c = unit_type[i];
      precision[c, c] += weight[i];
      shift[c] += weight[i] * observed[i];
      if (unit_study[i] > 0) {
        int d = n_types + unit_study[i];
        real link = weight[i] * shared_sd[unit_study[i]];
        precision[c, d] += link;
        precision[d, c] += link;
        precision[d, d] += link * shared_sd[unit_study[i]];
        shift[d] += link * observed[i];
      }
    }
    matrix[n_locations, n_locations] root = cholesky_decompose(precision);
    vector[n_locations] locations = mdivide_right_tri_low((mdivide_left_tri_low(root, shift) + raw_location)', root)';
    alpha = head(locations, n_types);
    shared_effect = tail(locations, n_shared);

    vector[n_units] expected = alpha[unit_type];
    for (i in 1:n_units) {
      if (unit_study[i] > 0) expected[i] += shared_sd[unit_study[i]] * locations[n_types + unit_study[i]];
    }
    vector[n_units] own_effect = own_sd .* weight .* (observed - expected) + sqrt(damping) .* raw_abundance;
    own_term = own_sd .* own_effect;
    abundance = expected + own_term;
    log_overdispersion = intercept + overdispersion_slope * abundance + overdispersion_sd * raw_overdispersion;
    log_density = std_normal_lpdf(append_row(shared_effect, own_effect))
                  + 0.5 * sum(log(damping)) - sum(log(diagonal(root)))
                  + skew_normal_lpdf(to_seen * locations | abundance_location, abundance_scale, abundance_shape);
  }
}
model {
  vector[n_units] inverse_overdispersion = exp(-log_overdispersion);
  vector[n_samples] log_odds = (abundance + log_overdispersion)[sample_unit] + log_size_factor;
  vector[n_samples] trials = count + inverse_overdispersion[sample_unit];

  // Far beyond the prior's reach the two lgamma sums cancel to rounding noise, whose false peaks would trap a chain.
  if (min(log_overdispersion) < -25) reject("The overdispersion is too small to compute with.");

  study_sd ~ gamma(study_sd_shape, study_sd_rate);
  shared_scale ~ gamma(study_sd_shape, study_sd_rate);
  raw_overdispersion ~ std_normal();
  target += log_density;
  // The negative binomial, written out for counts that are not whole.
  target += sum(lgamma(trials)) - dot_product(n, lgamma(inverse_overdispersion))
            + dot_product(count, log_odds) - dot_product(trials, log1p_exp(log_odds));
}
generated quantities {
  vector[n_types] reported_alpha = alpha;        // with the type's average stray counts
  vector[n_types] stray;
  stray[unit_type] = stray_variance;
  {
    vector[n_types] n_studies = zeros_vector(n_types);
    for (i in 1:n_units) n_studies[unit_type[i]] += 1;
    for (i in 1:n_units) {
      if (stray_variance[i] > 0) {
        real other = square(own_loading[i] * study_sd[unit_type[i]]);
        real part = stray_variance[i] / (stray_variance[i] + other);
        reported_alpha[unit_type[i]] += normal_rng(part * own_term[i], sqrt(part * other)) / n_studies[unit_type[i]];
      }
    }
  }
}
