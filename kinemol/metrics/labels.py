"""Display names of the ensemble scores and the forecasting methods, by their key in metrics.json."""

METRIC_LABELS = {
    "rmsf_r": "Cα RMSF, Pearson r",
    "rmsf_heavy_r": "Heavy-atom RMSF, Pearson r",
    "rmsf_jsd": "RMSF, JSD (bits)",
    "pairwise_rmsd_jsd": "Pairwise RMSD, JSD (bits)",
    "rg_kl": "Radius of gyration, KL",
    "rg_jsd": "Radius of gyration, JSD",
    "ssf_kl": "Secondary structure, KL",
    "ssf_jsd": "Secondary structure, JSD",
    "fnc_jsd": "Native contacts, JSD",
    "gdt_ts_jsd": "GDT-TS, JSD",
    "msm_kl": "MSM populations, KL",
    "msm_jsd": "MSM populations, JSD",
    "tic_kl": "Two TICs, KL",
    "ramachandran_jsd": "φ and ψ, JSD",
    "delta_g_error_kcal_per_mol": "Error of the folding ΔG (kcal/mol)",
    "bond_rmsz": "Bond RMSZ",
    "angle_rmsz": "Angle RMSZ",
}
MULTI_PROTEIN_METRIC_LABELS = {
    "pairwise_rmsd_r": "Pairwise RMSD, r across proteins",
    "global_rmsf_r": "Global RMSF r",
    "per_target_rmsf_r": "Per-target RMSF r, median",
    "delta_g_mae_kcal_per_mol": "ΔG, mean absolute error (kcal/mol)",
    "delta_g_r": "ΔG, r across proteins",
}
FORECAST_METHOD_LABELS = {"model": "the model", "tica": "linear TICA", "ar1": "AR(1)", "persistence": "persistence"}
